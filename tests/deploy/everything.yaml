# Sets, on top of examples/mtls.yaml, each value that no example sets.
image:
  repository: registry.example.com/stowage
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullPolicy: Always
  pullSecrets: [registry]
replicas: 1
clusters:
  - name: main
    etcd: {servers: ["https://etcd.example.com:2379"], tlsSecret: etcd-client, caSecret: etcd-ca, compactionInterval: "0"}
  - name: events
    embedded: {compactionInterval: 1m}
persistence: {existingClaim: data}
documents:
  - apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata: {name: tags.example.com}
    spec:
      group: example.com
      scope: Cluster
      names: {plural: tags, kind: Tag}
      versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
configMaps: [crds]
secrets: [encryption]
authentication: {clientCASecret: clients-ca}
etcdListener: {enabled: true, identities: ["name:kube-apiserver-etcd-client"], clientCASecret: etcd-ca}
audit: {writes: true}
limits: {objectBytes: 1048576, requestsPerCluster: 100, updateStreamIdleTimeout: 10s}
logging: {format: text}
tracing: {endpoint: "http://collector.example.com:4317", samplingRatio: 0}
extraArgs: [--threads=2]
shutdown: {delaySeconds: 0, timeoutSeconds: 8}
terminationGracePeriodSeconds: 10
listenHost: 0.0.0.0
service:
  port: 443
  annotations: {example.com/team: storage}
networkPolicy:
  etcdClients: [{ipBlock: {cidr: 192.0.2.0/24}}]
  egress:
    - to: [{ipBlock: {cidr: 192.0.2.0/24}}]
      ports: [{port: 2379}]
podAnnotations: {example.com/team: storage}
podLabels: {tier: "1"}
priorityClassName: system-cluster-critical
nodeSelector: {kubernetes.io/os: linux}
tolerations: [{key: storage, operator: Exists}]
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms: [{matchExpressions: [{key: disk, operator: Exists}]}]
topologySpreadConstraints:
  - {topologyKey: rack, maxSkew: 1, whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {tier: "1"}}}
