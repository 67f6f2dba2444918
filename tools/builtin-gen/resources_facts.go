package main

// kindFacts is what only kube-apiserver's own code knows of a kind. tests/e2e/interop checks it against a real one.
type kindFacts struct {
	short, category string
	cluster         bool
	// prefix is the middle part of its keys, if not the plural.
	prefix string
	// stored is the storage version, if not the preferred one among those that every release has.
	stored string
	// retired are the versions that are no longer served, though their types do not say so.
	retired string
	// reshaped is a version with other fields than the stored one, which src/codec/convert can convert.
	reshaped   string
	generation bool
	scale      bool
	// createsStatus: a create keeps the status that it is given.
	createsStatus bool
	// conditional: a replace has to give the resource version.
	conditional bool
	// createsOnUpdate: a replace creates an object that is missing.
	createsOnUpdate bool
	// selectors are paths, or NAME=PATH|PATH for the first of the paths that has a value.
	selectors string
}

var resourceFacts = map[string]kindFacts{
	"ConfigMap": {short: "cm"},
	"Endpoints": {createsOnUpdate: true, short: "ep", prefix: "services/endpoints"},
	"Event": {createsOnUpdate: true, short: "ev", selectors: `involvedObject.kind involvedObject.namespace involvedObject.name involvedObject.uid
		involvedObject.apiVersion involvedObject.resourceVersion involvedObject.fieldPath reason reportingComponent type
		source=source.component|reportingComponent`},
	"LimitRange":            {createsOnUpdate: true, short: "limits"},
	"Namespace":             {short: "ns", cluster: true, selectors: "status.phase"},
	"Node":                  {short: "no", cluster: true, prefix: "minions", createsStatus: true, selectors: "spec.unschedulable"},
	"PersistentVolume":      {short: "pv", cluster: true},
	"PersistentVolumeClaim": {short: "pvc"},
	"Pod": {short: "po", category: "all", generation: true, selectors: `spec.nodeName spec.restartPolicy spec.schedulerName
		spec.serviceAccountName spec.hostNetwork status.phase status.podIP status.nominatedNodeName
		spec.host=spec.nodeName status.podIPs=`},
	"PodTemplate":           {generation: true},
	"ReplicationController": {short: "rc", category: "all", prefix: "controllers", generation: true, scale: true, selectors: "status.replicas"},
	"ResourceQuota":         {short: "quota"},
	"Secret":                {selectors: "type"},
	"Service":               {createsOnUpdate: true, short: "svc", category: "all", prefix: "services/specs", selectors: "spec.clusterIP spec.type"},
	"ServiceAccount":        {short: "sa"},

	"MutatingAdmissionPolicy.admissionregistration.k8s.io":          {conditional: true, category: "api-extensions", cluster: true, generation: true, stored: "v1alpha1"},
	"MutatingAdmissionPolicyBinding.admissionregistration.k8s.io":   {conditional: true, category: "api-extensions", cluster: true, generation: true, stored: "v1alpha1"},
	"MutatingWebhookConfiguration.admissionregistration.k8s.io":     {conditional: true, category: "api-extensions", cluster: true, generation: true},
	"ValidatingAdmissionPolicy.admissionregistration.k8s.io":        {conditional: true, category: "api-extensions", cluster: true, generation: true},
	"ValidatingAdmissionPolicyBinding.admissionregistration.k8s.io": {conditional: true, category: "api-extensions", cluster: true, generation: true},
	"ValidatingWebhookConfiguration.admissionregistration.k8s.io":   {conditional: true, category: "api-extensions", cluster: true, generation: true},

	"CustomResourceDefinition.apiextensions.k8s.io": {conditional: true, short: "crd crds", category: "api-extensions", cluster: true, generation: true, stored: "v1beta1", prefix: "apiextensions.k8s.io/customresourcedefinitions"},
	"APIService.apiregistration.k8s.io":             {conditional: true, category: "api-extensions", cluster: true, prefix: "apiregistration.k8s.io/apiservices"},

	"ControllerRevision.apps": {},
	"DaemonSet.apps":          {short: "ds", category: "all", generation: true},
	"Deployment.apps":         {short: "deploy", category: "all", generation: true, scale: true},
	"ReplicaSet.apps":         {short: "rs", category: "all", generation: true, scale: true},
	"StatefulSet.apps":        {short: "sts", category: "all", generation: true, scale: true},

	"HorizontalPodAutoscaler.autoscaling": {short: "hpa", category: "all", reshaped: "v1"},

	"CronJob.batch": {short: "cj", category: "all", generation: true},
	"Job.batch":     {category: "all", generation: true, selectors: "status.successful=status.succeeded"},

	"CertificateSigningRequest.certificates.k8s.io": {short: "csr", cluster: true, selectors: "spec.signerName"},
	"ClusterTrustBundle.certificates.k8s.io":        {conditional: true, cluster: true, selectors: "spec.signerName"},
	"PodCertificateRequest.certificates.k8s.io":     {conditional: true, stored: "v1beta1", selectors: "spec.signerName spec.podName spec.nodeName"},

	"Lease.coordination.k8s.io":          {conditional: true, createsOnUpdate: true},
	"LeaseCandidate.coordination.k8s.io": {conditional: true, createsOnUpdate: true},

	"EndpointSlice.discovery.k8s.io": {generation: true},

	"Event.events.k8s.io": {createsOnUpdate: true, short: "ev", selectors: `regarding.kind regarding.namespace regarding.name regarding.uid
		regarding.apiVersion regarding.resourceVersion regarding.fieldPath reason reportingController type`},

	"FlowSchema.flowcontrol.apiserver.k8s.io":                 {cluster: true, generation: true},
	"PriorityLevelConfiguration.flowcontrol.apiserver.k8s.io": {cluster: true, generation: true},

	"StorageVersion.internal.apiserver.k8s.io": {conditional: true, cluster: true},

	"Eviction.lifecycle.k8s.io":        {conditional: true, generation: true},
	"EvictionRequest.lifecycle.k8s.io": {conditional: true, generation: true},

	"IPAddress.networking.k8s.io":     {short: "ip", cluster: true},
	"Ingress.networking.k8s.io":       {short: "ing", prefix: "ingress", generation: true},
	"IngressClass.networking.k8s.io":  {cluster: true, generation: true},
	"NetworkPolicy.networking.k8s.io": {short: "netpol", generation: true},
	"ServiceCIDR.networking.k8s.io":   {cluster: true},

	"RuntimeClass.node.k8s.io": {retired: "v1alpha1", conditional: true, createsOnUpdate: true, cluster: true},

	"PodDisruptionBudget.policy": {conditional: true, short: "pdb", generation: true},

	"ClusterRole.rbac.authorization.k8s.io":        {retired: "v1alpha1", createsOnUpdate: true, cluster: true},
	"ClusterRoleBinding.rbac.authorization.k8s.io": {retired: "v1alpha1", createsOnUpdate: true, cluster: true},
	"Role.rbac.authorization.k8s.io":               {retired: "v1alpha1", createsOnUpdate: true},
	"RoleBinding.rbac.authorization.k8s.io":        {retired: "v1alpha1", createsOnUpdate: true},

	"DeviceClass.resource.k8s.io":               {cluster: true, generation: true, stored: "v1beta2"},
	"DeviceTaintRule.resource.k8s.io":           {cluster: true, generation: true},
	"ResourceClaim.resource.k8s.io":             {stored: "v1beta2"},
	"ResourceClaimTemplate.resource.k8s.io":     {stored: "v1beta2"},
	"ResourcePoolStatusRequest.resource.k8s.io": {conditional: true, cluster: true},
	"ResourceSlice.resource.k8s.io":             {cluster: true, generation: true, stored: "v1beta2", selectors: "spec.nodeName spec.driver"},

	"CompositePodGroup.scheduling.k8s.io": {conditional: true},
	"PodGroup.scheduling.k8s.io":          {conditional: true, stored: "v1beta1"},
	"Workload.scheduling.k8s.io":          {conditional: true, stored: "v1beta1"},
	"PriorityClass.scheduling.k8s.io":     {retired: "v1alpha1", short: "pc", cluster: true, generation: true},

	"CSIDriver.storage.k8s.io":             {conditional: true, cluster: true},
	"CSINode.storage.k8s.io":               {conditional: true, cluster: true},
	"CSIStorageCapacity.storage.k8s.io":    {conditional: true},
	"StorageClass.storage.k8s.io":          {short: "sc", cluster: true},
	"VolumeAttachment.storage.k8s.io":      {conditional: true, cluster: true},
	"VolumeAttributesClass.storage.k8s.io": {short: "vac", cluster: true, stored: "v1beta1"},

	"StorageVersionMigration.storagemigration.k8s.io": {conditional: true, cluster: true, stored: "v1beta1"},
}
