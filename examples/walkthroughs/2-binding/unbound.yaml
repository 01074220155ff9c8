# Stays Pending until something binds it.
apiVersion: v1
kind: Pod
metadata:
  name: unbound
spec:
  containers:
    - name: app
      image: nginx:1.29
