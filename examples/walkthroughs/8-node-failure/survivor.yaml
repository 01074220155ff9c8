# The three replicas prefer different nodes, but share a node when fewer than three are available.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: survivor
spec:
  replicas: 3
  selector:
    matchLabels: {app: survivor}
  template:
    metadata:
      labels: {app: survivor}
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          nodeTaintsPolicy: Honor
          labelSelector:
            matchLabels: {app: survivor}
      containers:
        - name: app
          image: nginx:1.29
