apiVersion: v1
kind: List
metadata: {resourceVersion: ""}
items:
- apiVersion: v1
  kind: Namespace
  metadata: {name: default, uid: elsewhere-1, resourceVersion: "20", labels: {team: a}}
  spec: {finalizers: [kubernetes]}
  status: {phase: Active}
- apiVersion: v1
  kind: Service
  metadata: {name: kubernetes, namespace: default, uid: elsewhere-2}
  spec: {clusterIP: 10.43.0.1, clusterIPs: [10.43.0.1], ports: [{port: 443}]}
- apiVersion: v1
  kind: Service
  metadata: {name: web, namespace: default, uid: elsewhere-3}
  spec: {type: NodePort, clusterIP: 10.43.0.9, clusterIPs: [10.43.0.9], ports: [{port: 80, nodePort: 30080}]}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: owned
  ownerReferences: [{apiVersion: v1, kind: Namespace, name: default, uid: elsewhere-1}]
