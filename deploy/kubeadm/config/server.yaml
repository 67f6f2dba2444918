apiVersion: server.stowage.dev/v1
kind: ServerConfiguration
etcdListeners:
  - address: 127.0.0.1:2389 # A stacked etcd has 2379.
    tls:
      certFile: /etc/kubernetes/pki/etcd/server.crt
      keyFile: /etc/kubernetes/pki/etcd/server.key
      clientCAFile: /etc/kubernetes/pki/etcd/ca.crt
listeners:
  - address: unix:/run/stowage/stowage.sock
admin: {address: "127.0.0.1:7380"}
logging: {format: json}
audit: {writes: false} # kube-apiserver's own audit log knows who asked.
shutdown: {delay: 0s, timeout: 10s}
---
apiVersion: server.stowage.dev/v1
kind: AuthorizationPolicy
metadata: {name: control-plane}
rules:
  # The common name of the certificate that kubeadm makes.
  - identities: ["name:kube-apiserver-etcd-client"]
    verbs: [etcd]
  - identities: ["uid:0"]
    verbs: ["*"]
    resources: ["*"]
    namespaces: ["*"]
