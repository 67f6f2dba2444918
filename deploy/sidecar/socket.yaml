# The source of two replacements. It is not part of the output.
apiVersion: v1
kind: ConfigMap
metadata:
  name: stowage-socket
  annotations:
    config.kubernetes.io/local-config: "true"
data:
  directory: /run/stowage
  address: unix:/run/stowage/stowage.sock
