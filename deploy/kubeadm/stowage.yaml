# A static Pod for each control plane node: copy it to /etc/kubernetes/manifests, and config/ to /etc/kubernetes/stowage.
apiVersion: v1
kind: Pod
metadata:
  name: stowage
  namespace: kube-system
  labels: {component: stowage, tier: control-plane}
spec:
  hostNetwork: true # It starts before the Pods' network does. All its ports are on loopback.
  priorityClassName: system-node-critical
  priority: 2000001000 # The kubelet cannot look up the class while kube-apiserver is down.
  terminationGracePeriodSeconds: 15
  securityContext:
    # kubeadm's keys are for root alone.
    runAsUser: 0
    runAsGroup: 0
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: stowage
      image: registry.example.com/stowage:0.1.0
      args:
        - serve
        - --config=/etc/kubernetes/stowage
        - --data-dir=/var/lib/stowage
      env:
        - {name: STOWAGE_SERVER, value: "unix:/run/stowage/stowage.sock"}
      ports:
        - {name: tls-etcd, containerPort: 2389}
        - {name: http-admin, containerPort: 7380}
      # After a crash, an embedded file is scanned whole before anything is served.
      startupProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: 7380}
        periodSeconds: 2
        failureThreshold: 300
      readinessProbe:
        httpGet: {host: 127.0.0.1, path: /readyz, port: 7380}
        periodSeconds: 5
        timeoutSeconds: 3
      livenessProbe:
        httpGet: {host: 127.0.0.1, path: /livez, port: 7380}
        timeoutSeconds: 5
        failureThreshold: 6
      # No limit, as for etcd: the control plane stops while this container does.
      resources:
        requests: {cpu: 100m, memory: 256Mi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      # Single files, because their directories also hold the CAs' keys.
      volumeMounts:
        - {name: config, mountPath: /etc/kubernetes/stowage, readOnly: true}
        - {name: ca, mountPath: /etc/kubernetes/pki/etcd/ca.crt, readOnly: true}
        - {name: server-cert, mountPath: /etc/kubernetes/pki/etcd/server.crt, readOnly: true}
        - {name: server-key, mountPath: /etc/kubernetes/pki/etcd/server.key, readOnly: true}
        - {name: client-cert, mountPath: /etc/kubernetes/pki/apiserver-etcd-client.crt, readOnly: true}
        - {name: client-key, mountPath: /etc/kubernetes/pki/apiserver-etcd-client.key, readOnly: true}
        - {name: socket, mountPath: /run/stowage}
        - {name: data, mountPath: /var/lib/stowage}
  volumes:
    - {name: config, hostPath: {path: /etc/kubernetes/stowage, type: Directory}}
    - {name: ca, hostPath: {path: /etc/kubernetes/pki/etcd/ca.crt, type: File}}
    - {name: server-cert, hostPath: {path: /etc/kubernetes/pki/etcd/server.crt, type: File}}
    - {name: server-key, hostPath: {path: /etc/kubernetes/pki/etcd/server.key, type: File}}
    - {name: client-cert, hostPath: {path: /etc/kubernetes/pki/apiserver-etcd-client.crt, type: File}}
    - {name: client-key, hostPath: {path: /etc/kubernetes/pki/apiserver-etcd-client.key, type: File}}
    - {name: socket, hostPath: {path: /run/stowage, type: DirectoryOrCreate}}
    - {name: data, hostPath: {path: /var/lib/stowage, type: DirectoryOrCreate}}
