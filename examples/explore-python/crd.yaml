apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: queues.examples.coracle.dev
spec:
  group: examples.coracle.dev
  scope: Namespaced
  names: {kind: Queue, plural: queues, singular: queue}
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
              required: [partitions, retention]
              properties:
                partitions: {type: integer, minimum: 1, maximum: 16}
                retention: {type: string, description: A whole number of hours such as 24h.}
                dashboard: {type: boolean, description: Whether a ConfigMap holds a dashboard for the queue.}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                reconciles: {type: integer, description: Only the bug never-rests sets this.}
                phase: {type: string, enum: [Ready, Failed]}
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
