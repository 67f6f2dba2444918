# Istio's sidecar authenticates the clients.
clusters:
  - name: main
    etcd:
      servers: [https://etcd.example.com:2379]
      tlsSecret: etcd-client
authentication:
  mode: istio
authorization:
  rules:
    - identities: [spiffe://cluster.local/ns/apps/sa/frontend]
      verbs: [discover, get, list, watch, create, update, patch, delete]
      resources: [configmaps]
      namespaces: ["*"]
