apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}-web
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ include "shop.labels" (list . "web") }}
  template:
    metadata:
      labels: {{ include "shop.labels" (list . "web") }}
    spec:
      containers:
        - {{ include "shop.container" (list . "web") | indent 10 | trim }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-web
spec:
  type: LoadBalancer
  selector: {{ include "shop.labels" (list . "web") }}
  ports:
    - port: 80
