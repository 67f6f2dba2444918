apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
data:
  server.yaml: |
    {{- include "stowage.serverConfiguration" . | nindent 4 }}
    {{- /* Apart from the rest, because it is reloaded and must not roll the Pods. */}}
    audit: {writes: {{ dig "writes" .Values.authorization.enabled (.Values.audit | default dict) }}}
  storage.yaml: |
    {{- include "stowage.storageConfiguration" . | nindent 4 }}
  policy.yaml: |
    {{- include "stowage.authorizationPolicy" . | nindent 4 }}
  {{- with .Values.documents }}
  documents.yaml: |
    {{- range . }}
    ---
    {{- toYaml . | nindent 4 }}
    {{- end }}
  {{- end }}
