# Adds stowage to each Deployment and StatefulSet with the label stowage.dev/sidecar: "true". See docs/deploy.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - socket.yaml
configMapGenerator:
  - name: stowage-server
    files: [server.yaml]
patches:
  - path: sidecar.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: stowage.dev/sidecar=true
# A patch would have to know the frontend container's name. These find it by its place.
replacements:
  - source: {kind: ConfigMap, name: stowage-socket, fieldPath: data.directory}
    targets:
      - select: {group: apps, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=stowage-socket].mountPath"]
        options: {create: true}
  - source: {kind: ConfigMap, name: stowage-socket, fieldPath: data.address}
    targets:
      - select: {group: apps, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=STOWAGE_SERVER].value"]
        options: {create: true}
