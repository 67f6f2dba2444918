apiVersion: server.stowage.dev/v1
kind: ServerConfiguration
listeners:
  # compose.yaml publishes this port on the host's loopback only.
  - address: 0.0.0.0:7379
    allowUnauthenticated: true
admin: {address: "0.0.0.0:7380"}
shutdown: {delay: 0s, timeout: 10s}
