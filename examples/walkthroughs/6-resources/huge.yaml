# Asks for more CPU than any node has.
apiVersion: v1
kind: Pod
metadata:
  name: huge
spec:
  containers:
    - name: app
      image: nginx:1.29
      resources:
        requests: {cpu: 64}
        limits: {cpu: 64}
