# Wants node01, and tolerates no taint of yours.
apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  nodeSelector: {kubernetes.io/hostname: node01}
  containers:
    - name: app
      image: nginx:1.29
