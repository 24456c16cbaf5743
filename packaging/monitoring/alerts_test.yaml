# For `promtool test rules`. Each alert is silent at first, and fires once its fault has lasted.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="kvhost", instance="a"}', values: 1x5 0x30}
    alert_rule_test:
      - {alertname: KVHostDown, eval_time: 4m}
      - alertname: KVHostDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, job: kvhost}
            exp_annotations: {summary: "a does not answer scrapes."}
      - {alertname: KVHostMissing, eval_time: 30m}
      - alertname: KVHostMissing
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, job: kvhost}
            exp_annotations: {summary: "The job kvhost has no target."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_wrong_kv_blocks_total{instance="a"}', values: 0x5 1x30}
    alert_rule_test:
      - {alertname: KVHostWrongKV, eval_time: 4m}
      - alertname: KVHostWrongKV
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "The engine on a found wrong KV."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_stalled_seconds{instance="a"}', values: 30x5 60+60x30}
    alert_rule_test:
      - {alertname: KVHostStalled, eval_time: 4m}
      - alertname: KVHostStalled
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "a has work that does not advance."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_requests_failed_total{instance="a"}', values: 0x5 1+1x30}
    alert_rule_test:
      - {alertname: KVHostRequestsFailing, eval_time: 4m}
      - alertname: KVHostRequestsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "Requests keep failing on a."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_http_errors_total{instance="a", code="queue_full"}', values: 0x5 1+1x30}
      - {series: 'kvhost_http_errors_total{instance="b", code="invalid_json"}', values: 0+9x36}
    alert_rule_test:
      - {alertname: KVHostOverloaded, eval_time: 4m}
      - alertname: KVHostOverloaded
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a keeps refusing requests for lack of room."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_connector_healthy{instance="a", connector="multi", tier=""}', values: 1 0 0 1 1 1 0x30}
      - {series: 'kvhost_connector_healthy{instance="a", connector="multi", tier="s3"}', values: 1x5 0x30}
    alert_rule_test:
      - {alertname: KVHostConnectorUnhealthy, eval_time: 4m}
      - alertname: KVHostConnectorUnhealthy
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "On a, kvhost, its connector or a store does not work."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_connector_restarts_total{instance="a"}', values: 0 0 1 1 1 1 2+1x30}
      - {series: 'kvhost_engine_restarts_total{instance="b"}', values: 0x20 1x15}
    alert_rule_test:
      - {alertname: KVHostRestarting, eval_time: 4m}
      - alertname: KVHostRestarting
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "A process of kvhost on a keeps restarting."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_connector_rejected_chunks_total{instance="a", connector="s3"}', values: 2x20 3x15}
    alert_rule_test:
      - {alertname: KVHostDamagedChunks, eval_time: 4m}
      - alertname: KVHostDamagedChunks
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, connector: s3}
            exp_annotations: {summary: "The connector s3 on a loads wrong bytes."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_connector_pays_off{instance="a", tier="s3"}', values: 1 0 0 0 1 1 0x30}
    alert_rule_test:
      - {alertname: KVHostStoreTooSlow, eval_time: 4m}
      - alertname: KVHostStoreTooSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, tier: s3}
            exp_annotations: {summary: "On a, computing is quicker than loading from s3."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_last_reload_successful{instance="a"}', values: 1 0 1 1 1 1 0x30}
    alert_rule_test:
      - {alertname: KVHostReloadFailed, eval_time: 4m}
      - alertname: KVHostReloadFailed
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a runs on an older configuration than its file."}
  - interval: 1m
    input_series:
      - {series: 'kvhost_cache_off{instance="a"}', values: 1 1 1 0 0 0 1x30}
      - {series: 'kvhost_missed_tokens_total{instance="a", reason="off"}', values: 0+9x36}
      - {series: 'kvhost_cache_off{instance="idle"}', values: 1x36}
      - {series: 'kvhost_missed_tokens_total{instance="idle", reason="off"}', values: 9x36}
    alert_rule_test:
      - {alertname: KVHostCacheOff, eval_time: 4m}
      - alertname: KVHostCacheOff
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "The cache on a has turned itself off."}
