{{- define "stowage.serverConfiguration" -}}
apiVersion: server.stowage.dev/v1
kind: ServerConfiguration
listeners:
  - address: "{{ .Values.listenHost }}:7379"
    {{- with .Values.authentication }}
    {{- if eq .mode "mtls" }}
    tls:
      certFile: /etc/stowage/secrets/{{ .tlsSecret }}/tls.crt
      keyFile: /etc/stowage/secrets/{{ .tlsSecret }}/tls.key
      clientCAFile: /etc/stowage/secrets/{{ .clientCASecret | default .tlsSecret }}/ca.crt
    {{- else }}
    proxy:
      mesh: {{ .mode }}
      peers: {{ .proxyPeers | default (list "127.0.0.6/32" "::6/128") | toJson }}
    {{- end }}
    {{- end }}
{{- if include "stowage.servesEtcd" . }}
etcdListeners:
  - address: "{{ .Values.listenHost }}:2389"
    {{- with .Values.authentication }}
    tls:
      certFile: /etc/stowage/secrets/{{ .tlsSecret }}/tls.crt
      keyFile: /etc/stowage/secrets/{{ .tlsSecret }}/tls.key
      clientCAFile: /etc/stowage/secrets/{{ coalesce $.Values.etcdListener.clientCASecret .clientCASecret .tlsSecret }}/ca.crt
    {{- end }}
{{- end }}
admin:
  address: "{{ .Values.listenHost }}:7380"
shutdown:
  delay: {{ int .Values.shutdown.delaySeconds }}s
  timeout: {{ int .Values.shutdown.timeoutSeconds }}s
{{- range $section := list "limits" "logging" "tracing" }}
{{- with get $.Values $section }}
{{ $section }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "stowage.clusterTls" }}
      {{- if or .tlsSecret .caSecret }}
      tls:
        caFile: /etc/stowage/secrets/{{ .caSecret | default .tlsSecret }}/ca.crt
        {{- with .tlsSecret }}
        certFile: /etc/stowage/secrets/{{ . }}/tls.crt
        keyFile: /etc/stowage/secrets/{{ . }}/tls.key
        {{- end }}
      {{- else }}
      tls: {} {{- /* Or an etcd would be given the default cluster's CA. */}}
      {{- end }}
{{- end }}

{{- define "stowage.storageConfiguration" -}}
apiVersion: storage.stowage.dev/v1
kind: StorageConfiguration
clusters:
  {{- range .Values.clusters }}
  - name: {{ .name | quote }}
    {{- with .etcd }}
    etcd:
      servers: {{ toJson .servers }}
      {{- include "stowage.clusterTls" . }}
      {{- with .authSecret }}
      auth:
        usernameFile: /etc/stowage/secrets/{{ . }}/username
        passwordFile: /etc/stowage/secrets/{{ . }}/password
      {{- end }}
      {{- with .compactionInterval }}
      compactionInterval: {{ quote . }}
      {{- end }}
    {{- end }}
    {{- with .postgres }}
    postgres:
      {{- pick . "url" "compactionInterval" "skipDurabilityChecks" | toYaml | nindent 6 }}
      {{- include "stowage.clusterTls" . }}
      {{- with .passwordSecret }}
      passwordFile: /etc/stowage/secrets/{{ . }}/password
      {{- end }}
    {{- end }}
    {{- if hasKey . "embedded" }}
    embedded: {{ toJson .embedded }}
    {{- end }}
  {{- end }}
{{- with .Values.storage }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "stowage.authorizationPolicy" -}}
apiVersion: server.stowage.dev/v1
kind: AuthorizationPolicy
metadata: {name: from-values}
rules:
  {{- if .Values.authorization.enabled }}
  {{- with .Values.authorization.rules }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
  {{- else }}
  {{- /* The server does not leave loopback without a policy. */}}
  - {identities: ["*"], verbs: ["*"], resources: ["*"], namespaces: ["*"]}
  {{- end }}
  {{- if include "stowage.servesEtcd" . }}
  - {identities: {{ toJson .Values.etcdListener.identities }}, verbs: [etcd]}
  {{- end }}
{{- end }}
