# Replaces the data of the chart's embedded cluster with a backup. Stop the server first.
# The backup of several clusters needs them empty.
# See docs/how-to/recover-a-cluster.md.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: stowage-restore-
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {app.kubernetes.io/name: stowage-restore}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: restore
          image: registry.example.com/stowage:0.1.0
          args:
            - restore
            - /backups/main.backup
            - --force
            - --config=/etc/stowage/config/storage.yaml
            - --data-dir=/var/lib/stowage
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: backups, mountPath: /backups, readOnly: true}
            - {name: config, mountPath: /etc/stowage/config, readOnly: true}
            - {name: data, mountPath: /var/lib/stowage}
      volumes:
        - name: backups
          persistentVolumeClaim: {claimName: stowage-backups}
        - name: config
          configMap: {name: stowage}
        - name: data
          persistentVolumeClaim: {claimName: stowage}
