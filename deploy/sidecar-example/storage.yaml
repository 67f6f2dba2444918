apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters:
  - name: main
    etcd:
      servers: [https://etcd.example.com:2379]
      tls: # From the Secret stowage-etcd.
        caFile: /etc/stowage/etcd/ca.crt
        certFile: /etc/stowage/etcd/tls.crt
        keyFile: /etc/stowage/etcd/tls.key
