# A pod with no resource requests and no scheduling rules.
apiVersion: v1
kind: Pod
metadata:
  name: nginx
spec:
  containers:
    - name: app
      image: nginx:1.29
