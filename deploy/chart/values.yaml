# An install must give `clusters`, `authentication` and `authorization`. examples/ has complete sets.

image:
  repository: stowage # No image is published: build deploy/Dockerfile, and push it.
  tag: "" # Default: the chart's appVersion.
  digest: "" # Beats the tag.
  pullPolicy: IfNotPresent
  pullSecrets: [] # Names of Secrets.

replicas: 2

# As in a StorageConfiguration, with Secrets in place of files:
#   - name: main
#     etcd:
#       servers: [https://etcd.example.com:2379]
#       tlsSecret: etcd-client   # ca.crt, tls.crt and tls.key
#       caSecret: etcd-ca        # ca.crt, alone or in place of tlsSecret's
#       authSecret: etcd-user    # username and password
#       compactionInterval: 5m
#   - name: sql
#     postgres:
#       url: postgres://stowage@db.example.com:5432/stowage
#       passwordSecret: postgres-user  # password
#       caSecret: postgres-ca          # as for etcd, and so is tlsSecret
#   - name: local
#     embedded: {}               # needs replicas: 1, and persistence
clusters: []
# The rest of the StorageConfiguration: default, overrides, cohabitation and storageDisabled.
storage: {}
# Further documents, such as CRDs and Conversions.
documents: []
# ConfigMaps and Secrets whose .yaml keys hold further documents. An EncryptionConfiguration belongs in a Secret.
configMaps: []
secrets: []

authentication:
  mode: mtls # mtls, istio or linkerd
  tlsSecret: "" # For mtls: tls.crt, tls.key, and ca.crt, which signs the clients' certificates.
  clientCASecret: "" # ca.crt, in place of tlsSecret's.
  proxyPeers: [] # For a mesh: where its proxy connects from. Istio's is known.

# Serves etcd's API on port 2389, for a stock kube-apiserver. Whoever gets in can read and write everything.
etcdListener:
  enabled: false # Needs authentication.mode: mtls, and shows the same certificate.
  identities: [] # Who may use it, such as name:kube-apiserver-etcd-client. Needed even without authorization.
  clientCASecret: "" # ca.crt, which signs their certificates. Default: as for the other clients.

authorization:
  enabled: true # If false, every authenticated client may do everything.
  rules: [] # Those of an AuthorizationPolicy.
audit: {} # writes: whether each write has a line in the log. Default: as authorization.enabled.

# As in a ServerConfiguration. The memory budget is resources.limits.memory, and the other sizes follow from it.
limits: {}
logging: {format: json}
tracing: {} # endpoint and samplingRatio
watchCacheSize: "" # Default: about a quarter of the memory budget.
extraArgs: []

shutdown:
  delaySeconds: 5 # Calls are still served, while the Pod leaves the Service.
  timeoutSeconds: 20 # For calls in flight.
terminationGracePeriodSeconds: 30 # At least the two above, and 2 more.

# The volume of embedded clusters: an existing claim, or the size of a new one, which outlives the release.
persistence:
  existingClaim: ""
  size: ""
  storageClass: ""

listenHost: "[::]" # IPv4 and IPv6. On nodes whose kernel has no IPv6, use 0.0.0.0.

service:
  port: 7379
  annotations: {}

disruptionBudget:
  enabled: true # Left out with one replica, which it could not protect.
  maxUnavailable: 1

networkPolicy:
  enabled: true
  clients: [] # Peers that may call. Default: the namespace's Pods with the label stowage.dev/client: "true".
  etcdClients: [] # Peers that may reach etcdListener. Default: those with stowage.dev/etcd-client: "true".
  monitoring: [] # Peers that may read /metrics. Default: none.
  egress: [] # If given, only these rules and DNS are allowed.

resources:
  requests: {cpu: 250m, memory: 1Gi}
  limits: {memory: 2Gi} # The server stays within this.

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: [] # Default: over nodes and zones, where possible.
