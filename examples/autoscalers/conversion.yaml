# One set of HorizontalPodAutoscalers, served as both extensions/v1beta1 and autoscaling/v1:
#   stowage serve -c examples/autoscalers
apiVersion: catalog.stowage.dev/v1
kind: Conversion
metadata:
  name: horizontalpodautoscalers
from: {resource: horizontalpodautoscalers.extensions, version: v1beta1}
to: {resource: horizontalpodautoscalers.autoscaling, version: v1}
moves:
  - from: spec.scaleRef
    to: spec.scaleTargetRef
  - from: spec.cpuUtilization.targetPercentage
    to: spec.targetCPUUtilizationPercentage
---
apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters:
  - name: main
    embedded: {}
# Stored as the first of the two.
cohabitation:
  - [horizontalpodautoscalers.autoscaling, horizontalpodautoscalers.extensions]
