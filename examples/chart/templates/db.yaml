apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}-db
spec:
  replicas: 2
  serviceName: {{ .Release.Name }}-db
  selector:
    matchLabels: {{ include "shop.labels" (list . "db") }}
  template:
    metadata:
      labels: {{ include "shop.labels" (list . "db") }}
    spec:
      containers:
        - {{ include "shop.container" (list . "db") | indent 10 | trim }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-db
spec:
  clusterIP: None
  selector: {{ include "shop.labels" (list . "db") }}
  ports:
    - port: 5432
