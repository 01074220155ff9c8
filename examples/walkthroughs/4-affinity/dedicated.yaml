# The toleration lets these pods onto the team's node, and the affinity keeps them there.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: blue
spec:
  replicas: 3
  selector:
    matchLabels: {app: blue}
  template:
    metadata:
      labels: {app: blue}
    spec:
      tolerations:
        - {key: team, operator: Equal, value: blue, effect: NoSchedule}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: team, operator: In, values: [blue]}
      containers:
        - name: app
          image: nginx:1.29
