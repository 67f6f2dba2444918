{{- /* Refuses values that would lose data, let anyone in, or fail only once deployed. */ -}}
{{- $v := .Values -}}
{{- if not $v.clusters }}
  {{- fail "clusters: give at least one, with etcd, postgres or embedded" }}
{{- end }}
{{- $names := list }}
{{- range $v.clusters }}
  {{- if has .name $names }}{{ fail (printf "clusters: %s is given twice" .name) }}{{ end }}
  {{- $names = append $names .name }}
  {{- if regexMatch "://[^@]*:.*@|password=" (dig "postgres" "url" "" .) }}
    {{- fail (printf "clusters: the url of %s would put a password into a ConfigMap; use passwordSecret" .name) }}
  {{- end }}
{{- end }}
{{- $default := dig "default" "cluster" "" $v.storage }}
{{- if and (gt (len $names) 1) (not $default) }}
  {{- fail "storage.default.cluster: it is needed with several clusters" }}
{{- end }}
{{- range append (default list $v.storage.overrides) (dict "cluster" $default) }}
  {{- if and .cluster (not (has .cluster $names)) }}{{ fail (printf "storage: there is no cluster %s" .cluster) }}{{ end }}
{{- end }}

{{- if include "stowage.embedded" . }}
  {{- if gt (int $v.replicas) 1 }}
    {{- fail "replicas: an embedded cluster serves one process; set replicas to 1, or use etcd or PostgreSQL" }}
  {{- end }}
  {{- if not (or $v.persistence.existingClaim $v.persistence.size) }}
    {{- fail "persistence: an embedded cluster needs a volume; set persistence.size or persistence.existingClaim" }}
  {{- end }}
{{- end }}

{{- with $v.authentication }}
  {{- if eq .mode "mtls" }}
    {{- if not .tlsSecret }}{{ fail "authentication.tlsSecret: mutual TLS needs a Secret with tls.crt, tls.key and ca.crt" }}{{ end }}
    {{- if .proxyPeers }}{{ fail "authentication.proxyPeers: only a mesh has a proxy" }}{{ end }}
  {{- else if or .tlsSecret .clientCASecret }}
    {{- fail "authentication: in a mesh the proxy does the TLS; leave out tlsSecret and clientCASecret" }}
  {{- else if and (eq .mode "linkerd") (not .proxyPeers) }}
    {{- fail "authentication.proxyPeers: Linkerd's proxy connects from the Pod's own address; give the Pods' range" }}
  {{- end }}
{{- end }}

{{- $servesEtcd := include "stowage.servesEtcd" . }}
{{- if $servesEtcd }}
  {{- if ne $v.authentication.mode "mtls" }}
    {{- fail "etcdListener: it needs client certificates; set authentication.mode to mtls" }}
  {{- else if not $v.etcdListener.identities }}
    {{- fail "etcdListener.identities: it shows everything, so name who may use it" }}
  {{- else if eq (int $v.service.port) 2389 }}
    {{- fail "service.port: 2389 is the port of etcdListener" }}
  {{- end }}
{{- end }}

{{- if and $v.authorization.enabled (not $v.authorization.rules) (not $servesEtcd) }}
  {{- fail "authorization.rules: without a rule every call is denied; give one, or set authorization.enabled to false" }}
{{- else if and (not $v.authorization.enabled) $v.authorization.rules }}
  {{- fail "authorization.rules: they would be ignored, because authorization.enabled is false" }}
{{- end }}

{{- $needed := add $v.shutdown.delaySeconds $v.shutdown.timeoutSeconds 2 }}
{{- if lt (int $v.terminationGracePeriodSeconds) (int $needed) }}
  {{- fail (printf "terminationGracePeriodSeconds: the drain needs %d; raise it, or shorten shutdown" $needed) }}
{{- end }}
