# The default resources of a container that specifies none.
apiVersion: v1
kind: LimitRange
metadata:
  name: defaults
spec:
  limits:
    - type: Container
      default: {cpu: 0.5, memory: 256Mi}
      defaultRequest: {cpu: 0.5, memory: 256Mi}
