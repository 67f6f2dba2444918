{{- if and (include "stowage.embedded" .) (not .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep {{- /* It may hold the only copy. */}}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.persistence.size }}
{{- end }}
