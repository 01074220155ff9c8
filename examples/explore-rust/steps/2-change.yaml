apiVersion: examples.coracle.dev/v1
kind: Database
metadata:
  name: orders
  namespace: default
spec:
  replicas: 2
  cacheSize: 128MB
  metrics: false
