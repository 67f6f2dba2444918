# Saves the chart's installation to another volume, while it serves. See docs/how-to/back-up.md.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: stowage-backup-
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {stowage.dev/client: "true"}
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
        - name: backup
          image: registry.example.com/stowage:0.1.0
          args:
            - backup
            - /backups/main.backup
            - --server=stowage.storage.svc:7379
            - --certificate-authority=/tls/ca.crt
            - --client-certificate=/tls/tls.crt
            - --client-key=/tls/tls.key
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: backups, mountPath: /backups}
            - {name: client, mountPath: /tls, readOnly: true}
      volumes:
        - name: backups
          persistentVolumeClaim: {claimName: stowage-backups}
        - name: client
          secret: {secretName: stowage-backup, defaultMode: 288} # 0440, for fsGroup.
