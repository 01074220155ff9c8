apiVersion: batch/v1
kind: Job
metadata:
  name: make-certificate
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: main, image: example.com/make-certificate}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: guard}
spec:
  selector: {matchLabels: {app: guard}}
  template:
    metadata: {labels: {app: guard}}
    spec:
      initContainers:
        - name: check
          image: example.com/guard:{{ .Release.Revision }}
          env: [{name: KEY, valueFrom: {secretKeyRef: {name: guard-tls, key: tls.key}}}]
      containers: [{name: main, image: example.com/guard}]
      volumes: [{name: tls, secret: {secretName: guard-tls}}]
---
apiVersion: v1
kind: Service
metadata: {name: guard}
spec:
  selector: {app: guard}
  ports: [{port: 443, targetPort: 9443}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: guard}
webhooks:
  - name: guard.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    clientConfig:
      service: {namespace: default, name: guard}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}]
