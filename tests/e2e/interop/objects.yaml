# One object of every resource that kube-apiserver stores, with the values that a generic mapping gets wrong.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: demo}}
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: demo, labels: {app: demo}, annotations: {note: "<a & b> ü"}, finalizers: [example.com/hold]}
  data: {b: "", a: "1"}
  binaryData: {raw: AP8=}
  immutable: false
- {apiVersion: v1, kind: Secret, metadata: {name: demo}, type: example.com/demo, stringData: {word: sesame}}
- {apiVersion: v1, kind: ServiceAccount, metadata: {name: demo}, automountServiceAccountToken: false}
- apiVersion: v1
  kind: Endpoints
  metadata: {name: demo}
  subsets: [{addresses: [{ip: 198.51.100.1}], ports: [{port: 80}]}]
- apiVersion: v1
  kind: Event
  metadata: {name: demo}
  involvedObject: {kind: Pod, namespace: default, name: demo}
  source: {component: kubelet}
  firstTimestamp: "2024-01-02T03:04:05Z"
  message: Started
  count: 2
- apiVersion: v1
  kind: LimitRange
  metadata: {name: demo, namespace: demo}
  spec: {limits: [{type: Container, max: {cpu: 1500m, memory: 1Gi}}]}
- apiVersion: v1
  kind: Node
  metadata: {name: demo}
  spec: {taints: [{key: a, effect: NoExecute, timeAdded: "2024-01-02T03:04:05Z"}]}
  status: {capacity: {cpu: 2, memory: 1e9}}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: demo}
  spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /data}}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: demo}
  spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 0.5Gi}}}
- apiVersion: v1
  kind: Pod
  metadata: {name: demo}
  spec:
    nodeName: demo
    terminationGracePeriodSeconds: 30
    volumes: [{name: scratch, emptyDir: {}}, {name: settings, configMap: {name: demo}}]
    containers:
    - name: main
      image: demo
      ports: [{name: web, containerPort: 80}]
      env: [{name: A, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}]
      resources: {limits: {cpu: 0.1}}
      livenessProbe: {httpGet: {port: web}}
      readinessProbe: {tcpSocket: {port: 80}}
- apiVersion: v1
  kind: PodTemplate
  metadata: {name: demo}
  template: &template
    metadata: {labels: {app: demo, tier: a}}
    spec: {containers: [{name: main, image: demo}]}
- {apiVersion: v1, kind: ReplicationController, metadata: {name: demo}, spec: {replicas: 0, template: *template}}
- {apiVersion: v1, kind: ResourceQuota, metadata: {name: demo, namespace: demo}, spec: {hard: {pods: 1k}}}
- apiVersion: v1
  kind: Service
  metadata: {name: demo}
  spec: {clusterIP: None, ports: [{port: 80, targetPort: web}]}
- apiVersion: apps/v1
  kind: ControllerRevision
  metadata: {name: demo}
  revision: 9007199254740993
  data: {spec: {any: [1, "two", null]}}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: demo}
  spec: &workload
    selector:
      matchLabels: {tier: a}
      matchExpressions: [{key: app, operator: In, values: [other, demo]}, {key: old, operator: DoesNotExist}]
    template: *template
- {apiVersion: apps/v1, kind: Deployment, metadata: {name: demo}, spec: *workload}
- {apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: demo}, spec: *workload}
- {apiVersion: apps/v1, kind: StatefulSet, metadata: {name: demo}, spec: *workload}
- apiVersion: autoscaling/v1
  kind: HorizontalPodAutoscaler
  metadata: {name: demo}
  spec: {scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: demo}, maxReplicas: 3, targetCPUUtilizationPercentage: 50}
- apiVersion: batch/v1
  kind: Job
  metadata: {name: demo}
  spec: &job
    template: {spec: {restartPolicy: Never, containers: [{name: main, image: demo}]}}
- {apiVersion: batch/v1, kind: CronJob, metadata: {name: demo}, spec: {schedule: "@daily", jobTemplate: {spec: *job}}}
- apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: demo}
  webhooks: &webhooks
  - name: demo.example.com
    clientConfig: {service: {namespace: demo, name: demo}}
    sideEffects: None
    admissionReviewVersions: [v1]
    rules: &nothing [{operations: [CREATE], apiGroups: [none.example.com], apiVersions: [v1], resources: [nothings]}]
- {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: demo}, webhooks: *webhooks}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicy
  metadata: {name: demo}
  spec: {matchConstraints: {resourceRules: *nothing}, validations: [{expression: "true"}]}
- apiVersion: admissionregistration.k8s.io/v1
  kind: ValidatingAdmissionPolicyBinding
  metadata: {name: demo}
  spec: {policyName: demo, validationActions: [Warn]}
- apiVersion: admissionregistration.k8s.io/v1beta1
  kind: MutatingAdmissionPolicy
  metadata: {name: demo}
  spec:
    matchConstraints: {resourceRules: *nothing}
    reinvocationPolicy: Never
    mutations: [{patchType: ApplyConfiguration, applyConfiguration: {expression: "Object{}"}}]
- {apiVersion: admissionregistration.k8s.io/v1beta1, kind: MutatingAdmissionPolicyBinding, metadata: {name: demo}, spec: {policyName: demo}}
- apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: things.example.net}
  spec:
    group: example.net
    scope: Cluster
    names: {plural: things, kind: Thing}
    conversion:
      strategy: Webhook
      webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: demo, name: demo}}}
    versions:
    - {name: v1, served: false, storage: true, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object}}}
    - name: v2
      served: false
      storage: false
      subresources: {status: {}}
      schema: {openAPIV3Schema: {type: object, properties: {size: {type: number, maximum: 1.5}}}}
      additionalPrinterColumns: [{name: Size, type: number, jsonPath: .size}]
- apiVersion: apiregistration.k8s.io/v1
  kind: APIService
  metadata: {name: v1.local.example.com}
  spec: {group: local.example.com, version: v1, groupPriorityMinimum: 100, versionPriority: 10}
- apiVersion: certificates.k8s.io/v1
  kind: CertificateSigningRequest
  metadata: {name: demo}
  spec: {signerName: example.com/demo, usages: [client auth], request: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0KTUlHT01FSUNBUUF3RHpFTk1Bc0dBMVVFQXd3RVpHVnRiekFxTUFVR0F5dGxjQU1oQUJES04zVnROZjR1T2N6UQp3cWRlZjJiUGI2ZnN3K0p5RW5YZTdOTC85SHd1b0FBd0JRWURLMlZ3QTBFQVNhT2NENzhtN2doZXlNMVlqRFBTCjhvaVZOR3p6bU4rREY5S1Y3eGlqdFhVUFZLTk5xeDlpeDhTb2wwRFVqUnRwQmdaUmo0endpamlpcHZ0MCtUeTkKQkE9PQotLS0tLUVORCBDRVJUSUZJQ0FURSBSRVFVRVNULS0tLS0K}
- {apiVersion: certificates.k8s.io/v1beta1, kind: ClusterTrustBundle, metadata: {name: demo}, spec: {trustBundle: "-----BEGIN CERTIFICATE-----\nMIIBNDCB56ADAgECAhRmh93+ugd3sq08cciPcwGHsIG64jAFBgMrZXAwDzENMAsG\nA1UEAwwEZGVtbzAgFw0yNjEyMjUxNDIyNDVaGA8yMTI2MTIwMTE0MjI0NVowDzEN\nMAsGA1UEAwwEZGVtbzAqMAUGAytlcAMhABDKN3VtNf4uOczQwqdef2bPb6fsw+Jy\nEnXe7NL/9Hwuo1MwUTAdBgNVHQ4EFgQU2CCqhRxk9GV0VqRvOuXfhAKCj+cwHwYD\nVR0jBBgwFoAU2CCqhRxk9GV0VqRvOuXfhAKCj+cwDwYDVR0TAQH/BAUwAwEB/zAF\nBgMrZXADQQA3TBdohkbgUFi+Q1fZBt1zp9zDdtj5OSebyNEs+MnKjlxag7V3F9V0\n8HSsN7oTKMGVaY5hfYKfjhh+F7AFklgF\n-----END CERTIFICATE-----\n"}}
- apiVersion: certificates.k8s.io/v1alpha1
  kind: PodCertificateRequest
  metadata: {name: demo}
  spec:
    signerName: example.com/demo
    podName: demo
    podUID: pod-uid
    serviceAccountName: demo
    serviceAccountUID: account-uid
    nodeName: demo
    nodeUID: node-uid
    pkixPublicKey: MCowBQYDK2VwAyEAEMo3dW01/i45zNDCp15/Zs9vp+zD4nISdd7s0v/0fC4=
    proofOfPossession: bB1MEJWOu2Tc7T4hEQNxIWBsXjpcyihqS/Xl/VMqves4iQOtw6k471c8qSxHNoGuEb2i2k3ABiKCy2mppJfcCQ==
- apiVersion: coordination.k8s.io/v1
  kind: Lease
  metadata: {name: demo}
  spec: {holderIdentity: "", renewTime: "2024-01-02T03:04:05.000600Z"}
- apiVersion: coordination.k8s.io/v1beta1
  kind: LeaseCandidate
  metadata: {name: demo}
  spec: {leaseName: demo, binaryVersion: 1.34.0, emulationVersion: 1.34.0, strategy: OldestEmulationVersion}
- apiVersion: discovery.k8s.io/v1
  kind: EndpointSlice
  metadata: {name: demo}
  addressType: IPv4
  endpoints: [{addresses: [198.51.100.1]}]
- apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: modern}
  eventTime: "2024-01-02T03:04:05.000600Z"
  regarding: {kind: Pod, namespace: default, name: other}
  reportingController: example.com/demo
  reportingInstance: one
  action: Start
  reason: Started
  type: Normal
  note: Started
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: FlowSchema
  metadata: {name: demo}
  spec: {priorityLevelConfiguration: {name: catch-all}}
- apiVersion: flowcontrol.apiserver.k8s.io/v1
  kind: PriorityLevelConfiguration
  metadata: {name: demo}
  spec: {type: Limited, limited: {limitResponse: {type: Reject}}}
- {apiVersion: internal.apiserver.k8s.io/v1alpha1, kind: StorageVersion, metadata: {name: example.com.demos}, spec: {}}
- apiVersion: networking.k8s.io/v1
  kind: Ingress
  metadata: {name: demo}
  spec: {rules: [{http: {paths: [{path: /, pathType: Prefix, backend: {service: {name: demo, port: {number: 80}}}}]}}]}
- {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: demo}, spec: {controller: example.com/demo}}
- apiVersion: networking.k8s.io/v1
  kind: IPAddress
  metadata: {name: "2001:db8::1"}
  spec: {parentRef: {group: example.com, resource: demos, name: demo}}
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {name: demo}
  spec: {podSelector: {}, ingress: [{}, {ports: [{port: 80}, {port: web}]}]}
- {apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: demo}, spec: {cidrs: [203.0.113.0/24]}}
- {apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: demo}, handler: demo, overhead: {podFixed: {cpu: 1m}}}
- {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: demo}, spec: {minAvailable: 50%, selector: {}}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata: {name: "demo:reader"}
  rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]
- {apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: "demo:reader"}}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRoleBinding
  metadata: {name: "demo:reader"}
  roleRef: {kind: ClusterRole, name: "demo:reader"}
  subjects: [{kind: User, name: demo}]
- {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: "demo:reader"}, roleRef: {kind: Role, name: "demo:reader"}}
- apiVersion: resource.k8s.io/v1
  kind: DeviceClass
  metadata: {name: demo}
  spec: {config: [{opaque: {driver: example.com, parameters: {a: 1}}}]}
- apiVersion: resource.k8s.io/v1
  kind: ResourceClaim
  metadata: {name: demo}
  spec: &claim
    devices: {requests: [{name: one, exactly: {deviceClassName: demo}}]}
- {apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: demo}, spec: {spec: *claim}}
- apiVersion: resource.k8s.io/v1
  kind: ResourceSlice
  metadata: {name: demo}
  spec:
    driver: example.com
    nodeName: demo
    pool: {name: demo, resourceSliceCount: 1}
    devices: [{name: one, attributes: {cores: {int: 0}}, capacity: {memory: {value: 8Gi}}}]
- {apiVersion: resource.k8s.io/v1alpha3, kind: DeviceTaintRule, metadata: {name: demo}, spec: {taint: {key: a, effect: NoSchedule}}}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: demo}, value: -5}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: demo}, spec: {}}
- {apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: demo}, spec: {drivers: [{name: demo, nodeID: one}]}}
- {apiVersion: storage.k8s.io/v1, kind: CSIStorageCapacity, metadata: {name: demo}, storageClassName: demo, capacity: 1Ti}
- {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: demo}, provisioner: example.com/demo}
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: demo}
  spec: {attacher: demo, nodeName: demo, source: {persistentVolumeName: demo}}
- {apiVersion: storage.k8s.io/v1, kind: VolumeAttributesClass, metadata: {name: demo}, driverName: demo, parameters: {a: b}}
- apiVersion: storagemigration.k8s.io/v1alpha1
  kind: StorageVersionMigration
  metadata: {name: demo}
  spec: {resource: {version: v1, resource: secrets}}
- {apiVersion: example.com/v1, kind: Widget, metadata: {name: demo}, spec: {replicas: 2, text: "<ü>", ratio: 0.25}}
- {apiVersion: example.org/v1, kind: Zone, metadata: {name: demo}, spec: {list: [1, null, {}]}}
