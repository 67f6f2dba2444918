apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - frontend.yaml
components:
  - ../sidecar
configMapGenerator:
  - name: stowage-config
    files: [storage.yaml]
    # An edit is then reloaded, which refuses to hide stored objects. A restart makes no such check.
    options: {disableNameSuffixHash: true}
images:
  - {name: stowage, newName: registry.example.com/stowage}
