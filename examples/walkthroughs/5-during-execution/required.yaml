# Needs the label for as long as it runs. Kubernetes does not have this kind of affinity.
apiVersion: v1
kind: Pod
metadata:
  name: required
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingRequiredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: size, operator: In, values: [large]}
  containers:
    - name: app
      image: nginx:1.29
