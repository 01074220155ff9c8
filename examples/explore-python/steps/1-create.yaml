apiVersion: examples.coracle.dev/v1
kind: Queue
metadata:
  name: orders
  namespace: default
spec:
  retention: 24h
  partitions: 1
  dashboard: true
