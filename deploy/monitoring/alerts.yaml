# Prometheus rules for stowage. `promtool test rules alerts.test.yaml` tests them.
# A counter's series may begin with its first event, which increase() misses. Hence each `unless ... offset`.
groups:
  - name: stowage
    rules:
      - alert: StowageDown
        expr: up == 0 and on (job, instance) last_over_time(stowage_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."
      - alert: StowageNotReady
        expr: stowage_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. /readyz?verbose says why."
      - alert: StowageClusterDown
        expr: stowage_cluster_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach cluster {{ $labels.cluster }}. See `stowage backends`."
      - alert: StowageClusterFull
        expr: |
          sum by (namespace, job, cluster) (
            increase(stowage_backend_requests_total{result="full"}[10m]) > 0
            or (stowage_backend_requests_total{result="full"} > 0 unless stowage_backend_requests_total offset 10m)
          )
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster }} refuses writes for lack of space."
      - alert: StowageClusterAlarm
        expr: max by (namespace, job, cluster, alarm) (stowage_cluster_alarm) > 0
        labels: {severity: critical}
        annotations:
          summary: "Cluster {{ $labels.cluster }} has the alarm {{ $labels.alarm }}. See `stowage backends` and `stowage top`."
      - alert: StowageClusterFillingUp
        expr: max by (namespace, job, cluster) (stowage_cluster_size_bytes / stowage_cluster_quota_bytes) > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} is over 80% of its quota. `stowage top` shows what fills it."
      - alert: StowageResourcesBlocked
        expr: stowage_blocked_resources > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refuses every call for some resources. `stowage placement` says why, and what to run."
      - alert: StowageUnreadableObjects
        expr: |
          sum by (namespace, job, resource) (
            increase(stowage_requests_total{code="DataLoss"}[10m]) > 0
            or (stowage_requests_total{code="DataLoss"} > 0 unless stowage_requests_total offset 10m)
          )
        labels: {severity: critical}
        annotations:
          summary: "Stored {{ $labels.resource }} cannot be read. Is an encryption key missing?"
      - alert: StowageErrors
        expr: |
          sum by (namespace, job, cluster) (rate(stowage_requests_total{code=~"Internal|Unknown|Unavailable|DeadlineExceeded", verb!="watch"}[5m]))
          / sum by (namespace, job, cluster) (rate(stowage_requests_total{verb!="watch"}[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the calls for cluster {{ $labels.cluster }} fail."
      - alert: StowageCertificateExpiring
        expr: stowage_tls_certificate_expiry_seconds - time() < 6 * 3600
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within 6 hours, or has expired."
      - alert: StowageUnknownOutcomes
        expr: |
          sum by (namespace, job, cluster) (
            increase(stowage_unknown_outcomes_total[10m]) > 0
            or (stowage_unknown_outcomes_total > 0 unless stowage_unknown_outcomes_total offset 10m)
          )
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} left writes unanswered. They may have been applied."
      - alert: StowageCompactionFailing
        expr: sum by (namespace, job, cluster) (increase(stowage_compaction_failures_total[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Cluster {{ $labels.cluster }} cannot be compacted, and will fill up. The log says why."
      - alert: StowageSlow
        expr: |
          histogram_quantile(0.99, sum by (namespace, job, cluster, le) (
            rate(stowage_request_duration_seconds_bucket{verb=~"get|create|update|delete"}[5m])
          )) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the calls on single objects in cluster {{ $labels.cluster }} take more than 1 s."
      - alert: StowageRefusingLoad
        expr: |
          sum by (namespace, job) (rate(stowage_requests_total{code="ResourceExhausted"}[5m]))
          / sum by (namespace, job) (rate(stowage_requests_total[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 1% of calls run into a limit.
      - alert: StowageDenyingCalls
        expr: sum by (namespace, job) (rate(stowage_requests_total{code=~"PermissionDenied|Unauthenticated"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Calls keep being denied. The audit log names the caller.
      - alert: StowageConfigurationRefused
        expr: stowage_config_last_reload_successful == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} refused its configuration. Undo the change before a restart applies it."
      - alert: StowageTlsFilesRefused
        expr: stowage_tls_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its new TLS files, and serves the old ones. The log says why."
      - alert: StowageUnusableDefinitions
        expr: stowage_unusable_crds + stowage_unusable_registrations > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot serve some stored CRDs or registered resources."
      - alert: StowageMovePending
        expr: stowage_pending_moves > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} serves resources from other places than configured. See `stowage move --all --dry-run`."
      - alert: StowageWatchCacheFull
        expr: stowage_watch_cache_bytes / (stowage_watch_cache_limit_bytes > 0) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The watch cache of {{ $labels.instance }} is over 90% full. What does not fit is read from its cluster."
      - alert: StowageDroppingLogLines
        expr: increase(stowage_log_lines_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} dropped lines of its log, which may include audit lines."
      - alert: StowageOutOfFiles
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) stowage_build_info
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used over 80% of its file descriptors."
