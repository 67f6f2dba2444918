apiVersion: go.example.com/v1
kind: Widget
metadata:
  name: first
  labels: {colour: red}
spec:
  size: 1
