# One replica on a volume, with no etcd.
replicas: 1
clusters:
  - name: main
    embedded: {}
persistence:
  size: 10Gi
authentication:
  tlsSecret: stowage-tls
authorization:
  rules:
    - identities: [spiffe://cluster.local/ns/apps/sa/frontend]
      verbs: ["*"]
      resources: ["*"]
      namespaces: ["*"]
