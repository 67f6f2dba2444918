{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- /* Linkerd's proxy can address its peer's inbound port, in place of the application's. */}}
{{- $proxyPort := ternary ", {port: 4143, protocol: TCP}" "" (eq $.Values.authentication.mode "linkerd") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "stowage.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "stowage.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  {{- /* A rule with an empty `from` would let everyone in. The kubelet's probes need no rule. */}}
  ingress:
    - ports: [{port: 7379, protocol: TCP}{{ $proxyPort }}]
      from:
        {{- with .clients }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - podSelector:
            matchLabels: {stowage.dev/client: "true"}
        {{- end }}
    {{- if include "stowage.servesEtcd" $ }}
    - ports: [{port: 2389, protocol: TCP}]
      from:
        {{- with .etcdClients }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - podSelector:
            matchLabels: {stowage.dev/etcd-client: "true"}
        {{- end }}
    {{- end }}
    {{- with .monitoring }}
    - ports: [{port: 7380, protocol: TCP}{{ $proxyPort }}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- with .egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
