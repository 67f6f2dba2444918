# Each object is created, applied, replaced and shown as a table. `then` has patches, of the status too.
object: {apiVersion: v1, kind: Namespace, metadata: {name: plain, labels: {kubernetes.io/metadata.name: other}}}
then:
  - merge: {metadata: {labels: null}}
  - status: {status: {phase: Terminating}}
  - merge: {metadata: {finalizers: [bare]}}
---
object: {apiVersion: v1, kind: Namespace, metadata: {name: Has.Caps}}
---
object: {apiVersion: v1, kind: Namespace, metadata: {name: held}, spec: {finalizers: [bare, "a b/c", a.io/b]}}
---
object: {apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {a.txt: "1", _b-: ""}, binaryData: {c: AA==}}
then:
  - merge: {data: {"a b": "", ..c: "", .: "", c: twice}}
  - merge: {data: {one: HUGE, two: HUGE}}
  - merge: {immutable: true}
  - merge: {immutable: false, data: {a.txt: "2"}, binaryData: null}
---
object: {apiVersion: v1, kind: ConfigMap, metadata: {name: "a:b", finalizers: [bare]}, binaryData: {a/b: AA==}}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: plain}, data: {a: AA==}}
then:
  - merge: {stringData: {b: text}}
  - merge: {stringData: {one: HUGE, two: HUGE}}
  - merge: {data: {"a b": AA==}}
  - merge: {type: example.com/other}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: Upper}, type: kubernetes.io/tls}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: tls}, type: kubernetes.io/tls, data: {tls.crt: "", tls.key: ""}}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: token}, type: kubernetes.io/service-account-token}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: basic}, type: kubernetes.io/basic-auth}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: user}, type: kubernetes.io/basic-auth, data: {username: ""}}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: ssh}, type: kubernetes.io/ssh-auth, data: {ssh-privatekey: ""}}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: cfg}, type: kubernetes.io/dockercfg}
---
object: {apiVersion: v1, kind: Secret, metadata: {name: docker}, type: kubernetes.io/dockerconfigjson, data: {.dockerconfigjson: e30=}}
then:
  - merge: {stringData: {.dockerconfigjson: "[]"}}
---
object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: plain}, secrets: [{name: a, namespace: other}]}
---
object: {apiVersion: v1, kind: ServiceAccount, metadata: {name: a_b}}
---
object: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: plain}, spec: {holderIdentity: me, leaseDurationSeconds: 15}}
then:
  - merge: {spec: {leaseDurationSeconds: 0, leaseTransitions: -1}}
  - merge: {metadata: {finalizers: [bare]}}
---
object: {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: A}}
---
object:
  apiVersion: v1
  kind: Event
  metadata: {name: "Old:style"}
  involvedObject: {kind: Pod, name: web, namespace: NAMESPACE, fieldPath: spec}
  reason: Pulled
  message: " an image "
  type: Normal
  source: {component: kubelet, host: node}
  firstTimestamp: "2001-01-01T00:00:00Z"
then:
  - merge: {count: 3, lastTimestamp: "2011-01-01T00:00:00Z"}
  - merge: {involvedObject: {namespace: other}}
  - merge: {involvedObject: {namespace: null}}
  - merge: {eventTime: "2012-01-01T00:00:00.000000Z", reason: null, message: HUGE}
---
namespace: default
object: {apiVersion: v1, kind: Event, metadata: {name: of-a-node}, involvedObject: {kind: Node}}
---
object:
  apiVersion: events.k8s.io/v1
  kind: Event
  metadata: {name: new-style}
  regarding: {kind: Pod, name: web, namespace: elsewhere}
  eventTime: "2012-01-01T00:00:00.000000Z"
  reportingController: example.com/operator
  reportingInstance: one
  action: Pull
  reason: Pulled
  note: an image
  type: Warning
then:
  - merge: {series: {count: 1}}
  - merge: {series: {count: 2, lastObservedTime: "2015-01-01T00:00:00.000000Z"}}
  - merge: {note: other, reason: Other, type: Normal, action: Push, reportingController: other, reportingInstance: two, deprecatedCount: 2, regarding: {name: other}, related: {name: a}}
---
object: {apiVersion: events.k8s.io/v1, kind: Event, metadata: {name: Bare}, deprecatedCount: 1, deprecatedSource: {host: a}}
---
object:
  apiVersion: apiextensions.k8s.io/v1
  kind: CustomResourceDefinition
  metadata: {name: things.example.org}
  spec:
    group: example.org
    scope: Cluster
    preserveUnknownFields: false
    names: {plural: things, kind: Thing}
    versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
then:
  - merge: {spec: {scope: Namespaced}}
  - merge: {spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {service: {namespace: a, name: b}}}}}}
---
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: full}
  spec:
    hostNetwork: true
    serviceAccount: robot
    readinessGates: [{conditionType: example.com/gate}]
    initContainers:
      - {name: first, image: "registry.example:5000/first"}
      - {name: side, image: "side:latest", restartPolicy: Always}
    containers:
      - name: main
        image: web:1
        ports: [{containerPort: 80}]
        resources: {limits: {cpu: 0.5, memory: 1Gi}, requests: {memory: 1Mi}}
        env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]
        livenessProbe: {httpGet: {port: 80}}
        readinessProbe: {grpc: {port: 81}, periodSeconds: 0}
        lifecycle: {preStop: {httpGet: {port: 80}}}
      - {name: pinned, image: "web@sha256:0000000000000000000000000000000000000000000000000000000000000000"}
      - {name: unparsed, image: Web}
    volumes:
      - {name: bare}
      - {name: a, secret: {secretName: a}}
      - {name: b, configMap: {name: b}}
      - {name: c, downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.name}}]}}
      - {name: d, projected: {sources: [{serviceAccountToken: {path: t}}]}}
      - {name: e, hostPath: {path: /a}}
      - {name: f, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}}}
      - {name: g, rbd: {monitors: [a], image: b}}
      - {name: h, iscsi: {targetPortal: a, iqn: "iqn.2001-04.com.example:a", lun: 0}}
      - {name: i, azureDisk: {diskName: a, diskURI: "https://a"}}
---
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: running}
  spec:
    initContainers: [{name: first, image: a, resources: {limits: {cpu: 1, memory: 1Gi}}}]
    containers:
      - {name: main, image: a, resources: {limits: {cpu: 1, memory: 1Gi}}}
      - {name: other, image: a, resources: {limits: {cpu: 1, memory: 1Gi}}}
then:
  - status: {status: {initContainerStatuses: [{name: first, state: {running: {}}}]}}
  - status: {status: {initContainerStatuses: [{name: first, restartCount: 2, state: {terminated: {exitCode: 3}}}]}}
  - status:
      status:
        phase: Running
        podIP: 192.0.2.7
        podIPs: [{ip: 192.0.2.7}]
        initContainerStatuses: [{name: first, state: {terminated: {exitCode: 0}}}]
        containerStatuses:
          - {name: main, ready: true, state: {running: {}}}
          - {name: other, restartCount: 4, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 1, finishedAt: "2001-01-01T00:00:00Z"}}}
  - status: {status: {containerStatuses: [{name: main, ready: true, state: {running: {}}}, {name: other, state: {terminated: {exitCode: 0, reason: Completed}}}]}}
  - status: {status: {containerStatuses: [{name: main, state: {terminated: {exitCode: 0, reason: Completed}}}, {name: other, state: {terminated: {exitCode: 1, signal: 9}}}]}}
---
object:
  apiVersion: apps/v1
  kind: Deployment
  metadata: {name: web}
  spec:
    selector: {matchLabels: {app: web}, matchExpressions: [{key: app, operator: In, values: [web, api]}]}
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}, {name: b, image: "b:1"}]}}
then:
  - status: {status: {replicas: 3, readyReplicas: 2, updatedReplicas: 3, availableReplicas: 1}}
  - strategic: {spec: {strategy: {$retainKeys: [type], type: Recreate}}}
  - merge: {spec: {replicas: null, strategy: {type: null, rollingUpdate: {maxSurge: 1}}}}
---
object:
  apiVersion: apps/v1
  kind: ReplicaSet
  metadata: {name: web}
  spec: {selector: {matchLabels: {app: web}}, template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}]}}}
---
object:
  apiVersion: v1
  kind: ReplicationController
  metadata: {name: web}
  spec: {template: {metadata: {labels: {app: web}}, spec: {containers: [{name: a, image: a}]}}}
---
object:
  apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db}
  spec:
    selector: {matchLabels: {app: db}}
    template: {metadata: {labels: {app: db}}, spec: {containers: [{name: a, image: a}]}}
    volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
then:
  - merge: {spec: {updateStrategy: {type: RollingUpdate, rollingUpdate: null}}}
---
object:
  apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: agent}
  spec:
    selector: {matchLabels: {app: agent}}
    template: {metadata: {labels: {app: agent}}, spec: {nodeSelector: {os: linux, a: b}, containers: [{name: a, image: a}]}}
then:
  - strategic: {spec: {template: {spec: {containers: [{name: a, image: b}]}}}}
  - merge: {spec: {updateStrategy: {type: OnDelete, rollingUpdate: null}}}
---
object:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: once}
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}
then:
  - status: {status: {succeeded: 1, startTime: "2001-01-01T00:00:00Z"}}
---
object:
  apiVersion: batch/v1
  kind: Job
  metadata: {name: many}
  spec:
    parallelism: 3
    manualSelector: true
    selector: {matchLabels: {a: b}}
    podFailurePolicy: {rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]}
    template: {metadata: {labels: {a: b}}, spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}
---
object:
  apiVersion: batch/v1
  kind: CronJob
  metadata: {name: nightly}
  spec: {schedule: "0 0 * * *", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}}}
then:
  - merge: {spec: {suspend: true, timeZone: Etc/UTC}}
---
object: {apiVersion: v1, kind: Service, metadata: {name: headless}, spec: {clusterIP: None, selector: {a: b}, ports: [{port: 80}]}}
then:
  - merge: {spec: {clusterIP: null, clusterIPs: null, sessionAffinity: ClientIP}}
  - merge: {spec: {sessionAffinity: None, externalIPs: [192.0.2.200]}}
---
object:
  apiVersion: v1
  kind: Service
  metadata: {name: balanced}
  spec: {type: LoadBalancer, clusterIP: 192.0.2.9, ports: [{name: a, port: 53, protocol: UDP, targetPort: dns, nodePort: 30053}]}
then:
  - merge: {spec: {ports: [{name: a, port: 54}]}}
  - status: {status: {loadBalancer: {ingress: [{ip: 192.0.2.201}, {hostname: a.example}]}}}
---
object:
  apiVersion: v1
  kind: Service
  metadata: {name: retyped}
  spec: {type: LoadBalancer, loadBalancerClass: a.io/b, clusterIP: 192.0.2.19, ports: [{port: 80, nodePort: 30180}]}
then:
  - status: {status: {loadBalancer: {ingress: [{ip: 192.0.2.202}]}}}
  - merge: {spec: {type: NodePort}}
  - merge: {spec: {type: ClusterIP}}
  - merge: {spec: {type: ExternalName, externalName: a.example}}
---
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: gated}
  spec:
    schedulingGates: [{name: example.com/gate}]
    containers: [{name: a, image: Reg/a, resources: {requests: {cpu: "0.0001"}}}]
---
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: limited-as-a-whole}
  spec: {resources: {limits: {cpu: "2", memory: 1Gi}}, containers: [{name: a, image: a}]}
---
object:
  apiVersion: v1
  kind: Pod
  metadata: {name: limited-in-parts}
  spec:
    resources: {limits: {cpu: "2", memory: 1Gi}}
    initContainers:
      - {name: side, image: a, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 1Mi}}}
      - {name: first, image: a, resources: {requests: {cpu: "1"}}}
    containers: [{name: a, image: a, resources: {requests: {cpu: 200m, memory: 5Mi}}}]
---
table: false
object:
  apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: cloned}
  spec:
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: 1Gi}}
    dataSource: {kind: PersistentVolumeClaim, name: a}
---
table: false
object:
  apiVersion: v1
  kind: PodTemplate
  metadata: {name: reordered}
  template: {spec: {containers: [{name: a, image: a}, {name: b, image: a}]}}
then:
  - strategic: {template: {spec: {containers: [{name: d, image: a}]}}}
  - strategic:
      template:
        spec:
          $setElementOrder/containers: [{name: c}, {name: a}]
          containers: [{name: c, image: a}, {name: a, image: b}, {name: b, $patch: delete}]
---
object: {apiVersion: v1, kind: Service, metadata: {name: alias}, spec: {type: ExternalName, externalName: a.example}}
---
table: false
object:
  apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: "a:b"}
  roleRef: {kind: ClusterRole, name: view}
  subjects: [{kind: User, name: a}, {kind: ServiceAccount, name: b}]
---
table: false
object: {apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: a}, spec: {podSelector: {}, egress: [{ports: [{port: 53}]}]}}
---
table: false
object: {apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: a}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
---
table: false
object: {apiVersion: v1, kind: Endpoints, metadata: {name: a}, subsets: [{addresses: [{ip: 192.0.2.7}], ports: [{port: 80}]}]}
---
table: false
object: {apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, addressType: IPv4, endpoints: [{addresses: [192.0.2.7]}], ports: [{port: 80}]}
---
table: false
object: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: a}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
---
table: false
object: {apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: b}, spec: {maxReplicas: 2, behavior: {scaleDown: {stabilizationWindowSeconds: 10}}, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}}}
---
table: false
object: {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: a}, spec: {selector: {matchLabels: {a: b}}}}
then:
  - strategic: {spec: {selector: {matchLabels: {c: d}}}}
---
table: false
object: {apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: a}, provisioner: example.com/a}
---
table: false
object: {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: a}, spec: {}}
---
table: false
object: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: a}, value: 1}
---
table: false
object: {apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: a}, spec: {controller: example.com/a, parameters: {kind: A, name: a}}}
---
table: false
object:
  apiVersion: admissionregistration.k8s.io/v1
  kind: MutatingWebhookConfiguration
  metadata: {name: a}
  webhooks:
    - name: a.example.com
      sideEffects: None
      admissionReviewVersions: [v1]
      clientConfig: {service: {namespace: a, name: b}}
      rules: [{operations: [CREATE], apiGroups: [none.example], apiVersions: [v1], resources: [none]}]
