# Two etcd clusters, and clients with certificates.
replicas: 3
clusters:
  - name: main
    etcd:
      servers: [https://etcd.example.com:2379]
      tlsSecret: etcd-client
  - name: events
    etcd:
      servers: [https://etcd-events.example.com:2479]
      caSecret: etcd-ca
      authSecret: etcd-user
storage:
  default: {cluster: main}
  overrides:
    - {resource: events, cluster: events}
authentication:
  tlsSecret: stowage-tls
authorization:
  rules:
    - identities: [spiffe://cluster.local/ns/apps/sa/frontend]
      verbs: [discover, get, list, watch, create, update, patch, delete]
      resources: [configmaps, events]
      namespaces: ["*"]
networkPolicy:
  clients:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: apps}
  monitoring:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}
