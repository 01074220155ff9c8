apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
data:
  max-length: {{ quote .Values.maxLength }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels: {app: {{ .Release.Name }}}
      annotations:
        # Each release has a new certificate, which the operator reads only at its start.
        example.com/revision: {{ quote .Release.Revision }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      containers:
        - name: manager
          image: {{ .Values.image }}:{{ .Chart.AppVersion }}
          command: [/manager]
          args: [--port=9443, --cert-dir=/etc/webhook]
          ports:
            - {name: webhook, containerPort: 9443}
          readinessProbe:
            httpGet: {scheme: HTTPS, port: webhook, path: /readyz}
          securityContext:
            runAsNonRoot: true
            runAsUser: 65532
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: settings, mountPath: /etc/banners}
            - {name: certificate, mountPath: /etc/webhook}
      volumes:
        - name: settings
          configMap: {name: {{ .Release.Name }}-settings}
        - name: certificate
          secret: {secretName: {{ .Release.Name }}-certificate}
