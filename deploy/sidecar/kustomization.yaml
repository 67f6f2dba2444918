# Adds stowage to each Deployment and StatefulSet with the label stowage.dev/sidecar: "true". See docs/how-to/deploy.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - sidecar.yaml
  - socket.yaml
configMapGenerator:
  - name: stowage-server
    files: [server.yaml]
patches:
  - path: volumes.yaml
    target:
      kind: Deployment|StatefulSet
      labelSelector: stowage.dev/sidecar=true
replacements:
  # A patch would put it first, before the mesh proxy that it may need to reach etcd. This puts it last.
  - source: {kind: Pod, name: stowage-sidecar, fieldPath: spec.initContainers.0}
    targets:
      - select: {group: apps, kind: Deployment, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.initContainers.[name=stowage]"]
        options: {create: true}
      - select: {group: apps, kind: StatefulSet, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.initContainers.[name=stowage]"]
        options: {create: true}
  # A patch would have to know the frontend container's name. These find it by its place.
  - source: {kind: ConfigMap, name: stowage-socket, fieldPath: data.directory}
    targets:
      - select: {group: apps, kind: Deployment, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=stowage-socket].mountPath"]
        options: {create: true}
      - select: {group: apps, kind: StatefulSet, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.containers.0.volumeMounts.[name=stowage-socket].mountPath"]
        options: {create: true}
  - source: {kind: ConfigMap, name: stowage-socket, fieldPath: data.address}
    targets:
      - select: {group: apps, kind: Deployment, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=STOWAGE_SERVER].value"]
        options: {create: true}
      - select: {group: apps, kind: StatefulSet, labelSelector: stowage.dev/sidecar=true}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=STOWAGE_SERVER].value"]
        options: {create: true}
