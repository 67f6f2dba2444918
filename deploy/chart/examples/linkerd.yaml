# Linkerd's proxy authenticates the clients.
clusters:
  - name: main
    etcd:
      servers: [https://etcd.example.com:2379]
      tlsSecret: etcd-client
authentication:
  mode: linkerd
  proxyPeers: [192.0.2.0/24] # The range of your Pods' addresses.
authorization:
  rules:
    - identities: ["linkerd:frontend.apps.serviceaccount.identity.linkerd.cluster.local"]
      verbs: [discover, get, list, watch, create, update, patch, delete]
      resources: [configmaps]
      namespaces: ["*"]
