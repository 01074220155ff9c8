apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ .Release.Name }}-logs
spec:
  selector:
    matchLabels: {{ include "shop.labels" (list . "logs") }}
  template:
    metadata:
      labels: {{ include "shop.labels" (list . "logs") }}
    spec:
      containers:
        - {{ include "shop.container" (list . "logs") | indent 10 | trim }}
