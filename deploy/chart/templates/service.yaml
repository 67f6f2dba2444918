apiVersion: v1
kind: Service
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  selector:
    {{- include "stowage.selector" . | nindent 4 }}
  ports:
    - name: {{ include "stowage.portName" . }}
      appProtocol: {{ include "stowage.appProtocol" . }}
      port: {{ int .Values.service.port }}
      targetPort: {{ include "stowage.portName" . }}
    - name: http-admin
      appProtocol: http
      port: 7380
      targetPort: http-admin
    {{- if include "stowage.servesEtcd" . }}
    - name: tls-etcd
      appProtocol: tls
      port: 2389
      targetPort: tls-etcd
    {{- end }}
