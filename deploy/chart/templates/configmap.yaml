apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
data:
  server.yaml: |
    {{- include "stowage.serverConfiguration" . | nindent 4 }}
  storage.yaml: |
    {{- include "stowage.storageConfiguration" . | nindent 4 }}
  {{- if .Values.authorization.enabled }}
  policy.yaml: |
    {{- include "stowage.authorizationPolicy" . | nindent 4 }}
  {{- end }}
  {{- with .Values.documents }}
  documents.yaml: |
    {{- range . }}
    ---
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
