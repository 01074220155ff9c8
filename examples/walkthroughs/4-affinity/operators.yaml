# A node must satisfy all three expressions.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: choosy
spec:
  replicas: 4
  selector:
    matchLabels: {app: choosy}
  template:
    metadata:
      labels: {app: choosy}
    spec:
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: size, operator: In, values: [large, medium]}
                  - {key: tier, operator: NotIn, values: [test]}
                  - {key: disk, operator: Exists}
      containers:
        - name: app
          image: nginx:1.29
