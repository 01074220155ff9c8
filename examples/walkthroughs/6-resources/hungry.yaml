# The annotation makes the simulated container use twice its limit.
apiVersion: v1
kind: Pod
metadata:
  name: hungry
  annotations:
    sim.coracle.dev/memory: 200Mi
spec:
  restartPolicy: Never
  containers:
    - name: app
      image: nginx:1.29
      resources:
        limits: {memory: 100Mi}
