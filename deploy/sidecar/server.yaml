apiVersion: server.stowage.dev/v1
kind: ServerConfiguration
listeners:
  # Only the frontend's container mounts the socket's volume, and it may run as any user.
  - address: unix:/run/stowage/stowage.sock
    mode: "0666"
admin: {address: "[::]:7380"} # The kubelet probes the Pod's address, IPv4 or IPv6.
logging: {format: json}
# The kubelet stops a sidecar after the frontend, so no client is left to warn.
shutdown: {delay: 0s, timeout: 5s}
