# This pod's strongest preference is a small node, which its required affinity forbids. So the weaker one decides.
apiVersion: v1
kind: Pod
metadata:
  name: torn
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: size, operator: NotIn, values: [small]}
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions:
              - {key: size, operator: In, values: [small]}
        - weight: 10
          preference:
            matchExpressions:
              - {key: size, operator: In, values: [medium]}
  containers:
    - name: app
      image: nginx:1.29
