apiVersion: examples.coracle.dev/v1
kind: Queue
metadata:
  name: orders
  namespace: default
spec:
  retention: 48h
  partitions: 2
  dashboard: false
