# This pod can run only on node01, and tolerates the taint app=myapp.
apiVersion: v1
kind: Pod
metadata:
  name: tolerant
spec:
  nodeSelector: {kubernetes.io/hostname: node01}
  tolerations:
    - {key: app, operator: Equal, value: myapp, effect: NoExecute}
  containers:
    - name: app
      image: nginx:1.29
