# Prometheus rules for vLLM with kvhost, and for kvhost serve. Scrape either as the job "kvhost".
# docs/operating.md says what to do for each.
groups:
  - name: kvhost
    rules:
      - alert: KVHostDown
        expr: up{job="kvhost"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
      - alert: KVHostMissing
        expr: absent(up{job="kvhost"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The job kvhost has no target."
      - alert: KVHostConnectorUnhealthy
        expr: min by (instance) (kvhost_connector_healthy{tier=""}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, kvhost, its connector or a store does not work."
      - alert: KVHostCacheOff
        # An idle vLLM does not tell that its cache is on again.
        expr: kvhost_cache_off == 1 and on (instance) rate(kvhost_missed_tokens_total{reason="off"}[15m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cache on {{ $labels.instance }} has turned itself off."
      - alert: KVHostRestarting
        expr: >-
          sum by (instance) (increase(kvhost_connector_restarts_total[15m])) > 3
          or sum by (instance) (increase(kvhost_restarts_total[15m])) > 3
          or sum by (instance) (increase(kvhost_engine_restarts_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "A process of kvhost on {{ $labels.instance }} keeps restarting."
      - alert: KVHostDamagedChunks
        expr: increase(kvhost_connector_rejected_chunks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The connector {{ $labels.connector }} on {{ $labels.instance }} loads wrong bytes."
      - alert: KVHostStoreTooSlow
        expr: kvhost_connector_pays_off == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "On {{ $labels.instance }}, computing is quicker than loading from {{ $labels.tier }}."
      - alert: KVHostReloadFailed
        expr: kvhost_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on an older configuration than its file."
  # These watch the engine and the HTTP server of kvhost serve. vLLM has its own.
  - name: kvhost-serve
    rules:
      - alert: KVHostWrongKV
        expr: kvhost_wrong_kv_blocks_total > 0
        labels: {severity: critical}
        annotations:
          summary: "The engine on {{ $labels.instance }} found wrong KV."
      - alert: KVHostStalled
        expr: kvhost_stalled_seconds > 60
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has work that does not advance."
      - alert: KVHostRequestsFailing
        expr: sum by (instance) (rate(kvhost_requests_failed_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Requests keep failing on {{ $labels.instance }}."
      - alert: KVHostOverloaded
        expr: sum by (instance) (rate(kvhost_http_errors_total{code=~"queue_full|bodies_full|answers_full"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps refusing requests for lack of room."
