apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
data:
  server.yaml: |
    {{- include "stowage.serverConfiguration" . | nindent 4 }}
    {{- /* Apart from the rest, because it is reloaded and must not roll the Pods. */}}
    {{- with .Values.audit }}
    audit: {{ toJson . }}
    {{- end }}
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
