# Versions whose schemas differ: v2 has a defaulted field and a rule that v1, which is stored, lacks.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: drifts.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {plural: drifts, singular: drift, kind: Drift}
  versions:
    - name: v1
      served: true
      storage: true
      deprecated: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                ratio: {type: number}
                label: {type: string, format: k8s-short-name}
                least: {type: integer, minimum: 1.5}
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
                size:
                  type: integer
                  x-kubernetes-validations: [{rule: self < 10, message: "rule: too large"}]
                ratio: {type: number}
                added: {type: string, default: a}
