# Versions whose schemas differ: v1, which is stored, has fields named `extra` that v2 lacks.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shifts.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {plural: shifts, singular: shift, kind: Shift}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                replicas: {type: integer}
                rows:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      extra: {type: string, default: a}
                open:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    box:
                      type: object
                      properties:
                        name: {type: string}
                        extra: {type: string}
            status:
              type: object
              properties:
                replicas: {type: integer}
    - name: v2
      served: true
      storage: false
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                rows:
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                open:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    box:
                      type: object
                      properties:
                        name: {type: string}
