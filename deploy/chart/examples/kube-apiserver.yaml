# The storage of another cluster's kube-apiserver, which is given --etcd-servers=https://stowage.storage.svc:2389.
clusters:
  - name: main
    etcd:
      servers: [https://etcd.example.com:2379]
      tlsSecret: etcd-client
authentication:
  tlsSecret: stowage-tls
etcdListener:
  enabled: true
  identities: ["name:kube-apiserver-etcd-client"]
authorization:
  rules:
    - identities: ["name:operator"]
      verbs: [discover, explain, list-backends, move]
      resources: ["*"]
      namespaces: ["*"]
audit: {writes: false} # kube-apiserver's own audit log knows who asked.
