apiVersion: v2
name: stowage
description: The storage half of a Kubernetes API server, as a gRPC service
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
