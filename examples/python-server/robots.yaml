apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: robots.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {plural: robots, singular: robot, kind: Robot, shortNames: [rb], categories: [machines]}
  versions:
    - name: v1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Colour, type: string, jsonPath: .spec.colour}
        - {name: Replicas, type: integer, jsonPath: .spec.replicas}
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas}
      schema:
        openAPIV3Schema:
          description: A robot does one chore.
          type: object
          properties:
            spec:
              type: object
              properties:
                colour: {type: string, description: The colour of its paint.}
                replicas: {type: integer, minimum: 0, default: 1, description: How many are wanted.}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
