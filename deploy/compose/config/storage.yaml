apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters:
  - name: main
    etcd: {servers: ["http://etcd-main:2379"]}
  - name: events
    etcd: {servers: ["http://etcd-events:2479"]}
default:
  cluster: main
overrides:
  - resource: events
    cluster: events
