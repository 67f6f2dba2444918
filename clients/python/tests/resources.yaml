apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gadgets.example.org
spec:
  group: example.org
  scope: Namespaced
  names: {plural: gadgets, kind: Gadget, shortNames: [gd]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count}
      schema: &schema
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                count: {type: integer}
                serial: {type: integer}
                text: {type: string}
            status:
              type: object
              properties:
                count: {type: integer}
    - name: v1beta1
      served: true
      storage: false
      deprecated: true
      deprecationWarning: use v1
      schema: *schema
---
apiVersion: core.cnrm.cloud.google.com/v1alpha1
kind: ServiceMapping
metadata:
  name: net.example.org
spec:
  name: Net
  version: v1beta1
  serviceHostName: net.example.net
  resources:
    - {name: example_address, kind: NetAddress, locationality: regional}
    - {name: example_global_address, kind: NetAddress, locationality: global}
