{{- /* It has no permissions. A mesh takes the server's identity from it. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
automountServiceAccountToken: false
