{{- $embedded := include "stowage.embedded" . }}
{{- $secrets := include "stowage.secrets" . | fromJsonArray }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "stowage.metadata" . | nindent 2 }}
spec:
  replicas: {{ int .Values.replicas }}
  strategy:
    {{- if $embedded }}
    type: Recreate {{- /* The old process holds the file's lock. */}}
    {{- else }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
    {{- end }}
  selector:
    matchLabels:
      {{- include "stowage.selector" . | nindent 6 }}
  template:
    metadata:
      {{- $labels := include "stowage.labels" . | fromYaml }}
      {{- if eq .Values.authentication.mode "istio" }}
      {{- $_ := set $labels "sidecar.istio.io/inject" "true" }}
      {{- end }}
      labels:
        {{- merge $labels .Values.podLabels | toYaml | nindent 8 }}
      {{- /* Only what takes a restart rolls the Pods. A reload, unlike a start, refuses to hide objects. */}}
      {{- $checksum := dict "stowage.dev/server-checksum" (include "stowage.serverConfiguration" . | sha256sum) }}
      annotations:
        {{- merge $checksum .Values.podAnnotations (include "stowage.meshAnnotations" . | fromYaml) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "stowage.name" . }}
      {{- /* stowage needs no token. Both meshes mount their own. */}}
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if not .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "stowage.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      containers:
        - name: stowage
          {{- with .Values.image }}
          image: "{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - serve
            - --config=/etc/stowage/config
            {{- range .Values.configMaps }}
            - --config=/etc/stowage/configmaps/{{ . }}
            {{- end }}
            {{- range .Values.secrets }}
            - --config=/etc/stowage/secrets/{{ . }}
            {{- end }}
            {{- if $embedded }}
            - --data-dir=/var/lib/stowage
            {{- end }}
            {{- with .Values.watchCacheSize }}
            - --watch-cache-size={{ . }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - name: {{ include "stowage.portName" . }}
              containerPort: 7379
            - name: http-admin
              containerPort: 7380
            {{- if include "stowage.servesEtcd" . }}
            - name: tls-etcd
              containerPort: 2389
            {{- end }}
          {{- /* After a crash, an embedded file is scanned whole before anything is served. */}}
          startupProbe:
            httpGet: {path: /livez, port: http-admin}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: http-admin}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /livez, port: http-admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- /* No subPath: the kubelet would not update such a mount, and nothing would be reloaded. */}}
          volumeMounts:
            - {name: config, mountPath: /etc/stowage/config, readOnly: true}
            {{- range $index, $name := .Values.configMaps }}
            - {name: configmap-{{ $index }}, mountPath: /etc/stowage/configmaps/{{ $name }}, readOnly: true}
            {{- end }}
            {{- range $index, $name := $secrets }}
            - {name: secret-{{ $index }}, mountPath: /etc/stowage/secrets/{{ $name }}, readOnly: true}
            {{- end }}
            {{- if $embedded }}
            - {name: data, mountPath: /var/lib/stowage}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ include "stowage.name" . }}
        {{- range $index, $name := .Values.configMaps }}
        - name: configmap-{{ $index }}
          configMap:
            name: {{ quote $name }}
        {{- end }}
        {{- range $index, $name := $secrets }}
        - name: secret-{{ $index }}
          secret:
            secretName: {{ quote $name }}
            defaultMode: 288 {{- /* 0440, for fsGroup. */}}
        {{- end }}
        {{- if $embedded }}
        - name: data
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default (include "stowage.name" .) | quote }}
        {{- end }}
