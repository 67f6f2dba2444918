# Two replicas on PostgreSQL, with no etcd.
clusters:
  - name: main
    postgres:
      url: postgres://stowage@db.example.com:5432/stowage?sslmode=verify-full
      passwordSecret: postgres-user
      caSecret: postgres-ca
authentication:
  tlsSecret: stowage-tls
authorization:
  rules:
    - identities: [spiffe://cluster.local/ns/apps/sa/frontend]
      verbs: ["*"]
      resources: ["*"]
      namespaces: ["*"]
