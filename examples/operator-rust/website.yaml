apiVersion: examples.coracle.dev/v1
kind: Website
metadata:
  name: blog
spec:
  page: <h1>Hello</h1>
  replicas: 2
