apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: blobs.bench.example.com
spec:
  group: bench.example.com
  scope: Namespaced
  names: {plural: blobs, kind: Blob}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: sums.bench.example.com
spec:
  group: bench.example.com
  scope: Namespaced
  names: {plural: sums, kind: Sum}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            terms:
              type: array
              maxItems: 300
              items: {type: integer}
              x-kubernetes-validations:
                - rule: self.all(a, self.all(b, a + b >= 0))
