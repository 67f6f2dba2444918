# The first takes the place of the built-in resource, which is stored as autoscaling/v2.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: horizontalpodautoscalers.autoscaling
spec:
  group: autoscaling
  scope: Namespaced
  names: {plural: horizontalpodautoscalers, kind: HorizontalPodAutoscaler}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      selectableFields:
        - jsonPath: .spec.scaleTargetRef.name
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [scaleTargetRef, maxReplicas]
              properties:
                scaleTargetRef:
                  type: object
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    name: {type: string}
                minReplicas: {type: integer}
                maxReplicas: {type: integer}
                targetCPUUtilizationPercentage: {type: integer}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                lastScaleTime: {type: string, format: date-time}
                currentReplicas: {type: integer}
                desiredReplicas: {type: integer}
                currentCPUUtilizationPercentage: {type: integer}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: horizontalpodautoscalers.extensions
spec:
  group: extensions
  scope: Namespaced
  names: {plural: horizontalpodautoscalers, kind: HorizontalPodAutoscaler}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      selectableFields:
        - jsonPath: .spec.scaleRef.name
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [scaleRef, maxReplicas]
              properties:
                scaleRef:
                  type: object
                  properties:
                    apiVersion: {type: string}
                    kind: {type: string}
                    name: {type: string}
                minReplicas: {type: integer}
                maxReplicas: {type: integer}
                cpuUtilization:
                  type: object
                  properties:
                    targetPercentage: {type: integer}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                lastScaleTime: {type: string, format: date-time}
                currentReplicas: {type: integer}
                desiredReplicas: {type: integer}
                currentCPUUtilizationPercentage: {type: integer}
