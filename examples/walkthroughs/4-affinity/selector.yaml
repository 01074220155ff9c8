# Waits for a node with the label size=large.
apiVersion: v1
kind: Pod
metadata:
  name: selective
spec:
  nodeSelector: {size: large}
  containers:
    - name: app
      image: nginx:1.29
