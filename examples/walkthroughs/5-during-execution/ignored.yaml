# Needs the label only to be scheduled.
apiVersion: v1
kind: Pod
metadata:
  name: ignored
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: size, operator: In, values: [large]}
  containers:
    - name: app
      image: nginx:1.29
