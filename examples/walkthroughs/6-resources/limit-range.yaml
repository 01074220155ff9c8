# What a container gets when it names no resources.
apiVersion: v1
kind: LimitRange
metadata:
  name: defaults
spec:
  limits:
    - type: Container
      default: {cpu: 0.5, memory: 256Mi}
      defaultRequest: {cpu: 0.5, memory: 256Mi}
