apiVersion: apps/v1
kind: Deployment
metadata:
  name: frontend
  labels:
    stowage.dev/sidecar: "true"
spec:
  replicas: 2
  selector:
    matchLabels: {app: frontend}
  template:
    metadata:
      labels: {app: frontend}
    spec:
      containers:
        - name: apiserver
          image: registry.example.com/frontend:1.0.0
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
