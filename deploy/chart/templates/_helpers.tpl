{{/* Short enough to take a suffix. */}}
{{- define "stowage.name" -}}
{{- ternary .Release.Name (printf "%s-stowage" .Release.Name) (contains "stowage" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "stowage.selector" -}}
app.kubernetes.io/name: stowage
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "stowage.labels" -}}
{{ include "stowage.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "stowage.metadata" -}}
name: {{ include "stowage.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "stowage.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty if a cluster is embedded. */}}
{{- define "stowage.embedded" -}}
{{- range .Values.clusters }}{{ if hasKey . "embedded" }}true{{ end }}{{ end -}}
{{- end }}

{{/* Not empty if etcd's API is served. The section is absent after an upgrade with --reuse-values. */}}
{{- define "stowage.servesEtcd" -}}
{{- if (.Values.etcdListener).enabled }}true{{ end -}}
{{- end }}

{{/* A mesh adds the caller's identity only to what it takes for HTTP/2, and must not take TLS for that. */}}
{{- define "stowage.portName" -}}
{{- ternary "tls-grpc" "grpc" (eq .Values.authentication.mode "mtls") -}}
{{- end }}

{{- define "stowage.appProtocol" -}}
{{- get (dict "mtls" "tls" "istio" "grpc" "linkerd" "kubernetes.io/h2c") .Values.authentication.mode -}}
{{- end }}

{{/* The Secrets that the configuration names, as a JSON list. Each is mounted at /etc/stowage/secrets/NAME. */}}
{{- define "stowage.secrets" -}}
{{- $names := concat .Values.secrets (list .Values.authentication.tlsSecret .Values.authentication.clientCASecret) -}}
{{- if include "stowage.servesEtcd" . }}{{ $names = append $names .Values.etcdListener.clientCASecret }}{{ end -}}
{{- range .Values.clusters }}{{ with or .etcd .postgres }}
{{- $names = concat $names (list .tlsSecret .caSecret .authSecret .passwordSecret) -}}
{{- end }}{{ end -}}
{{- $names | compact | uniq | toJson -}}
{{- end }}

{{/* The proxy starts before stowage, outlives its drain, and lets in only callers with an identity. */}}
{{- define "stowage.meshAnnotations" -}}
{{- $drain := add .Values.shutdown.delaySeconds .Values.shutdown.timeoutSeconds -}}
{{- if eq .Values.authentication.mode "istio" -}}
proxy.istio.io/config: {{ dict "holdApplicationUntilProxyStarts" true "terminationDrainDuration" (printf "%ds" $drain) | toJson | quote }}
{{- else if eq .Values.authentication.mode "linkerd" -}}
linkerd.io/inject: enabled
config.linkerd.io/default-inbound-policy: all-authenticated
config.linkerd.io/skip-inbound-ports: "7380"
config.alpha.linkerd.io/proxy-wait-before-exit-seconds: {{ $drain | quote }}
{{- end -}}
{{- end }}
