apiVersion: examples.coracle.dev/v1
kind: Greeting
metadata:
  name: first
spec:
  name: world
