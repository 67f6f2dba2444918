{{- if eq .Values.authentication.mode "istio" }}
apiVersion: security.istio.io/v1
kind: PeerAuthentication
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "stowage.selector" . | nindent 6 }}
  mtls: {mode: STRICT}
  portLevelMtls:
    "7380": {mode: PERMISSIVE} {{- /* Prometheus is seldom in the mesh. */}}
---
{{- /* Istio retries by default, and a repeated write may be applied twice. */}}
apiVersion: networking.istio.io/v1
kind: VirtualService
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
spec:
  hosts: [{{ include "stowage.name" . }}]
  http:
    - match: [{port: {{ int .Values.service.port }}}]
      retries: {attempts: 0}
      route:
        - destination:
            host: {{ include "stowage.name" . }}
            port: {number: {{ int .Values.service.port }}}
{{- end }}
