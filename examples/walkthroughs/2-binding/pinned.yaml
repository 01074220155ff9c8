# Names its node, so it needs no scheduler.
apiVersion: v1
kind: Pod
metadata:
  name: pinned
spec:
  nodeName: node02
  containers:
    - name: app
      image: nginx:1.29
