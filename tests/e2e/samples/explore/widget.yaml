apiVersion: tests.coracle.dev/v1
kind: Widget
metadata: {name: one}
spec: {size: 1}
