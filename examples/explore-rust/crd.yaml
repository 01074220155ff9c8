apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: databases.examples.coracle.dev
spec:
  group: examples.coracle.dev
  scope: Namespaced
  names: {kind: Database, plural: databases, singular: database}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [replicas, cacheSize]
              properties:
                replicas: {type: integer, minimum: 0, maximum: 5}
                cacheSize: {type: string, description: A whole number of megabytes such as 64MB.}
                logLevel: {type: string, enum: [info, warning], default: info}
                metrics: {type: boolean, description: Whether a Service exposes the metrics port.}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                phase: {type: string, enum: [Progressing, Ready, Failed]}
                conditions:
                  type: array
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
