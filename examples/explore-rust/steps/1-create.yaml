apiVersion: examples.coracle.dev/v1
kind: Database
metadata:
  name: orders
  namespace: default
spec:
  replicas: 1
  cacheSize: 64MB
  metrics: true
