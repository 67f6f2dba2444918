# The source of a replacement. It is not part of the output.
apiVersion: v1
kind: Pod
metadata:
  name: stowage-sidecar
  annotations:
    config.kubernetes.io/local-config: "true"
spec:
  initContainers:
    - name: stowage
      image: stowage:0.1.0
      restartPolicy: Always
      args:
        - serve
        - --config=/etc/stowage/server
        - --config=/etc/stowage/storage
      ports:
        - {name: http-stowage, containerPort: 7380}
      # The frontend starts once this has passed.
      startupProbe:
        httpGet: {path: /readyz, port: 7380}
        periodSeconds: 1
        failureThreshold: 300
      readinessProbe:
        httpGet: {path: /readyz, port: 7380}
        periodSeconds: 5
        timeoutSeconds: 3
      livenessProbe:
        httpGet: {path: /livez, port: 7380}
        timeoutSeconds: 5
        failureThreshold: 6
      resources:
        requests: {cpu: 100m, memory: 256Mi}
        limits: {memory: 1Gi} # The server stays within this.
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: stowage-socket, mountPath: /run/stowage}
        - {name: stowage-server, mountPath: /etc/stowage/server, readOnly: true}
        - {name: stowage-storage, mountPath: /etc/stowage/storage, readOnly: true}
        - {name: stowage-etcd, mountPath: /etc/stowage/etcd, readOnly: true}
