rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: only a target that has been a stowage counts
    interval: 1m
    input_series:
      - {series: 'up{instance="a"}', values: '1 1 0x20'}
      - {series: 'stowage_build_info{instance="a"}', values: '1 1 stale'}
      - {series: 'up{instance="other"}', values: '0x20'}
    alert_rule_test:
      - {alertname: StowageDown, eval_time: 5m, exp_alerts: []}
      - alertname: StowageDown
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a cannot be scraped."}
  - name: a slow start is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_ready{instance="a"}', values: '0x10'}
      - {series: 'stowage_ready{instance="b"}', values: '0 0 0 1x7'}
    alert_rule_test:
      - {alertname: StowageNotReady, eval_time: 3m, exp_alerts: []}
      - alertname: StowageNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a is not ready. /readyz?verbose says why."}
  - name: one missed probe is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_cluster_up{instance="a", cluster="events"}', values: '0x10'}
      - {series: 'stowage_cluster_up{instance="a", cluster="main"}', values: '1 1 1 0 1x6'}
    alert_rule_test:
      - {alertname: StowageClusterDown, eval_time: 1m, exp_alerts: []}
      - alertname: StowageClusterDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: a, cluster: events, severity: critical}
            exp_annotations: {summary: "a cannot reach cluster events. See `stowage backends`."}
  - name: the first refusal fires, and then it clears
    interval: 1m
    input_series:
      - {series: 'stowage_backend_requests_total{cluster="main", result="full"}', values: '_ _ 1x30'}
      - {series: 'stowage_backend_requests_total{cluster="events", result="ok"}', values: '0+60x30'}
    alert_rule_test:
      - {alertname: StowageClusterFull, eval_time: 1m, exp_alerts: []}
      - alertname: StowageClusterFull
        eval_time: 3m
        exp_alerts:
          - exp_labels: {cluster: main, severity: critical}
            exp_annotations: {summary: "Cluster main refuses writes for lack of space."}
      - {alertname: StowageClusterFull, eval_time: 20m, exp_alerts: []}
  - name: a cluster fills up, and then has its alarm
    interval: 1m
    input_series:
      - {series: 'stowage_cluster_size_bytes{instance="a", cluster="main"}', values: '70+2x15'}
      - {series: 'stowage_cluster_quota_bytes{instance="a", cluster="main"}', values: '100x15'}
      - {series: 'stowage_cluster_size_bytes{instance="a", cluster="no-quota"}', values: '1000x15'}
      - {series: 'stowage_cluster_alarm{instance="a", cluster="main", alarm="NOSPACE"}', values: '0x14 1'}
    alert_rule_test:
      - {alertname: StowageClusterFillingUp, eval_time: 8m, exp_alerts: []}
      - alertname: StowageClusterFillingUp
        eval_time: 12m
        exp_alerts:
          - exp_labels: {cluster: main, severity: warning}
            exp_annotations: {summary: "Cluster main is over 80% of its quota. `stowage top` shows what fills it."}
      - {alertname: StowageClusterAlarm, eval_time: 12m, exp_alerts: []}
      - alertname: StowageClusterAlarm
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: main, alarm: NOSPACE, severity: critical}
            exp_annotations: {summary: "Cluster main has the alarm NOSPACE. See `stowage backends` and `stowage top`."}
  - name: an old count is no alert, and a new one is
    interval: 1m
    input_series:
      - {series: 'stowage_requests_total{resource="secrets", code="DataLoss"}', values: '1x20 2x10'}
    alert_rule_test:
      - {alertname: StowageUnreadableObjects, eval_time: 15m, exp_alerts: []}
      - alertname: StowageUnreadableObjects
        eval_time: 22m
        exp_alerts:
          - exp_labels: {resource: secrets, severity: critical}
            exp_annotations: {summary: "Stored secrets cannot be read. Is an encryption key missing?"}
  - name: a caller's mistake and the end of a watch are no errors
    interval: 1m
    input_series:
      - {series: 'stowage_requests_total{cluster="main", verb="get", code="OK"}', values: '0+90x20'}
      - {series: 'stowage_requests_total{cluster="main", verb="get", code="Unavailable"}', values: '0+10x20'}
      - {series: 'stowage_requests_total{cluster="events", verb="get", code="NotFound"}', values: '0+90x20'}
      - {series: 'stowage_requests_total{cluster="events", verb="update", code="CallerTimeout"}', values: '0+90x20'}
      - {series: 'stowage_requests_total{cluster="events", verb="watch", code="Unavailable"}', values: '0+90x20'}
    alert_rule_test:
      - {alertname: StowageErrors, eval_time: 5m, exp_alerts: []}
      - alertname: StowageErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: main, severity: critical}
            exp_annotations: {summary: "Over 5% of the calls for cluster main fail."}
  - name: a counter that starts at zero is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_unknown_outcomes_total{cluster="main"}', values: '0x5 1x30'}
    alert_rule_test:
      - {alertname: StowageUnknownOutcomes, eval_time: 3m, exp_alerts: []}
      - alertname: StowageUnknownOutcomes
        eval_time: 7m
        exp_alerts:
          - exp_labels: {cluster: main, severity: warning}
            exp_annotations: {summary: "Cluster main left writes unanswered. They may have been applied."}
      - {alertname: StowageUnknownOutcomes, eval_time: 25m, exp_alerts: []}
  - name: lists may be slow
    interval: 1m
    input_series:
      - {series: 'stowage_request_duration_seconds_bucket{cluster="main", verb="get", le="1"}', values: '0+90x20'}
      - {series: 'stowage_request_duration_seconds_bucket{cluster="main", verb="get", le="5"}', values: '0+100x20'}
      - {series: 'stowage_request_duration_seconds_bucket{cluster="main", verb="get", le="+Inf"}', values: '0+100x20'}
      - {series: 'stowage_request_duration_seconds_bucket{cluster="events", verb="list", le="1"}', values: '0+90x20'}
      - {series: 'stowage_request_duration_seconds_bucket{cluster="events", verb="list", le="5"}', values: '0+100x20'}
      - {series: 'stowage_request_duration_seconds_bucket{cluster="events", verb="list", le="+Inf"}', values: '0+100x20'}
    alert_rule_test:
      - {alertname: StowageSlow, eval_time: 5m, exp_alerts: []}
      - alertname: StowageSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {cluster: main, severity: warning}
            exp_annotations: {summary: "Over 1% of the calls on single objects in cluster main take more than 1 s."}
  - name: the share counts
    interval: 1m
    input_series:
      - {series: 'stowage_requests_total{job="a", code="OK"}', values: '0+100x20'}
      - {series: 'stowage_requests_total{job="a", code="ResourceExhausted"}', values: '0+5x20'}
      - {series: 'stowage_requests_total{job="b", code="OK"}', values: '0+1000x20'}
      - {series: 'stowage_requests_total{job="b", code="ResourceExhausted"}', values: '0+5x20'}
    alert_rule_test:
      - {alertname: StowageRefusingLoad, eval_time: 5m, exp_alerts: []}
      - alertname: StowageRefusingLoad
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations: {summary: "Over 1% of calls run into a limit."}
  - name: a few denials are no alert
    interval: 1m
    input_series:
      - {series: 'stowage_requests_total{job="a", code="PermissionDenied"}', values: '0+60x30'}
      - {series: 'stowage_requests_total{job="b", code="PermissionDenied"}', values: '0+1x30'}
    alert_rule_test:
      - {alertname: StowageDenyingCalls, eval_time: 10m, exp_alerts: []}
      - alertname: StowageDenyingCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: a, severity: warning}
            exp_annotations: {summary: "Calls keep being denied. The audit log names the caller."}
  - name: it clears once the change is undone
    interval: 1m
    input_series:
      - {series: 'stowage_config_last_reload_successful{instance="a"}', values: '1 0x5 1x5'}
    alert_rule_test:
      - alertname: StowageConfigurationRefused
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a refused its configuration. Undo the change before a restart applies it."}
      - {alertname: StowageConfigurationRefused, eval_time: 9m, exp_alerts: []}
  - name: either kind counts
    interval: 1m
    input_series:
      - {series: 'stowage_unusable_crds{instance="a"}', values: '0x20'}
      - {series: 'stowage_unusable_registrations{instance="a"}', values: '1x20'}
      - {series: 'stowage_unusable_crds{instance="b"}', values: '0x20'}
      - {series: 'stowage_unusable_registrations{instance="b"}', values: '0x20'}
    alert_rule_test:
      - {alertname: StowageUnusableDefinitions, eval_time: 10m, exp_alerts: []}
      - alertname: StowageUnusableDefinitions
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a cannot serve some stored CRDs or registered resources."}
  - name: a resource that is blocked only for a moment is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_blocked_resources{instance="a"}', values: '0 2x10'}
      - {series: 'stowage_blocked_resources{instance="b"}', values: '0 1 0x9'}
    alert_rule_test:
      - {alertname: StowageResourcesBlocked, eval_time: 1m, exp_alerts: []}
      - alertname: StowageResourcesBlocked
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "a refuses every call for some resources. `stowage placement` says why, and what to run."}
  - name: a move that is made within the hour is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_pending_moves{instance="a"}', values: '2x70'}
      - {series: 'stowage_pending_moves{instance="b"}', values: '1x50 0x20'}
    alert_rule_test:
      - {alertname: StowageMovePending, eval_time: 50m, exp_alerts: []}
      - alertname: StowageMovePending
        eval_time: 61m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a serves resources from other places than configured. See `stowage move --all --dry-run`."}
  - name: a server without a cache is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_watch_cache_bytes{instance="a"}', values: '95x40'}
      - {series: 'stowage_watch_cache_limit_bytes{instance="a"}', values: '100x40'}
      - {series: 'stowage_watch_cache_bytes{instance="b"}', values: '0x40'}
      - {series: 'stowage_watch_cache_limit_bytes{instance="b"}', values: '0x40'}
    alert_rule_test:
      - {alertname: StowageWatchCacheFull, eval_time: 20m, exp_alerts: []}
      - alertname: StowageWatchCacheFull
        eval_time: 31m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "The watch cache of a is over 90% full. What does not fit is read from its cluster."}
  - name: other programs have these metrics too
    interval: 1m
    input_series:
      - {series: 'stowage_build_info{instance="a"}', values: '1x20'}
      - {series: 'process_open_fds{instance="a"}', values: '900x20'}
      - {series: 'process_max_fds{instance="a"}', values: '1024x20'}
      - {series: 'process_open_fds{instance="other"}', values: '900x20'}
      - {series: 'process_max_fds{instance="other"}', values: '1024x20'}
    alert_rule_test:
      - {alertname: StowageOutOfFiles, eval_time: 5m, exp_alerts: []}
      - alertname: StowageOutOfFiles
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a has used over 80% of its file descriptors."}
  - name: one failed compaction is no alert
    interval: 5m
    input_series:
      - {series: 'stowage_compaction_failures_total{cluster="main"}', values: '0+1x10'}
      - {series: 'stowage_compaction_failures_total{cluster="events"}', values: '0 1x9'}
    alert_rule_test:
      - {alertname: StowageCompactionFailing, eval_time: 20m, exp_alerts: []}
      - alertname: StowageCompactionFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: {cluster: main, severity: warning}
            exp_annotations: {summary: "Cluster main cannot be compacted, and will fill up. The log says why."}
  - name: half a rotation is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_tls_last_reload_successful{instance="a"}', values: '1 0x10'}
      - {series: 'stowage_tls_last_reload_successful{instance="b"}', values: '1 0 1x9'}
    alert_rule_test:
      - {alertname: StowageTlsFilesRefused, eval_time: 2m, exp_alerts: []}
      - alertname: StowageTlsFilesRefused
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a refused its new TLS files, and serves the old ones. The log says why."}
  - name: a certificate of one day that is renewed after 16 hours is no alert
    interval: 1m
    input_series:
      - {series: 'stowage_tls_certificate_expiry_seconds{instance="a"}', values: '86400x1100'}
      - {series: 'stowage_tls_certificate_expiry_seconds{instance="b"}', values: '86400x960 144000x140'}
    alert_rule_test:
      - {alertname: StowageCertificateExpiring, eval_time: 17h, exp_alerts: []}
      - alertname: StowageCertificateExpiring
        eval_time: 18h10m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations: {summary: "The certificate of a expires within 6 hours, or has expired."}
  - name: only newly dropped lines count
    interval: 1m
    input_series:
      - {series: 'stowage_log_lines_dropped_total{instance="a"}', values: '0 7x20'}
    alert_rule_test:
      - alertname: StowageDroppingLogLines
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a dropped lines of its log, which may include audit lines."}
      - {alertname: StowageDroppingLogLines, eval_time: 15m, exp_alerts: []}
