# Each `kubectl create` of this file stores one more object.
apiVersion: v1
kind: ConfigMap
metadata:
  generateName: record-
data:
  text: acknowledged
