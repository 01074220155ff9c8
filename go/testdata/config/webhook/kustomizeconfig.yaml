nameReference:
- kind: Service
  version: v1
  fieldSpecs:
  - {kind: MutatingWebhookConfiguration, path: webhooks/clientConfig/service/name}
