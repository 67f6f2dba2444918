apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters:
  # Give every member, and the same ones on every node.
  - name: main
    etcd:
      servers: [https://127.0.0.1:2379]
      tls:
        caFile: /etc/kubernetes/pki/etcd/ca.crt
        certFile: /etc/kubernetes/pki/apiserver-etcd-client.crt
        keyFile: /etc/kubernetes/pki/apiserver-etcd-client.key
default: {cluster: main}
