# This pod can run only on node01, and has only the default tolerations.
apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  nodeSelector: {kubernetes.io/hostname: node01}
  containers:
    - name: app
      image: nginx:1.29
