apiVersion: apps/v1
kind: Deployment
metadata:
  name: any # The kustomization chooses the targets.
spec:
  template:
    spec:
      volumes:
        - name: stowage-socket
          emptyDir: {medium: Memory, sizeLimit: 1Mi}
        - name: stowage-server
          configMap: {name: stowage-server}
        - name: stowage-storage
          configMap: {name: stowage-config}
        - name: stowage-etcd
          secret: {secretName: stowage-etcd, optional: true}
