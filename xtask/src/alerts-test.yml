# For `promtool test rules`: an alert fires on its fault, and not before.
rule_files: [../../docs/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'catraca_open_breakers{instance="a"}', values: 0+0x4 1+0x20 }
      - { series: 'catraca_events_total{instance="a",kind="store_failed",job="api"}', values: 0+0x4 0+600x20 }
      - { series: 'catraca_events_total{instance="a",kind="lost"}', values: _x5 1+0x20 }
      - { series: 'catraca_store_seconds_bucket{operation="limits",le="0.1"}', values: 0+60x4 240+0x20 }
      - { series: 'catraca_store_seconds_bucket{operation="limits",le="0.5"}', values: 0+60x25 }
      - { series: 'catraca_store_seconds_bucket{operation="limits",le="+Inf"}', values: 0+60x25 }
      - { series: 'catraca_queued_calls{instance="a"}', values: 10+0x4 5000+0x20 }
      - { series: 'catraca_running_handlers{instance="a"}', values: 10+0x4 9000+0x20 }
      - { series: 'catraca_waiting_settlements{instance="a"}', values: 10+0x4 2000+0x20 }
      - { series: 'catraca_waiting_charges{instance="a"}', values: 0+0x4 3+0x20 }
      - { series: 'catraca_events_total{instance="b",kind="lapsed",rule="credit"}', values: _x5 1+0x20 }
      - { series: 'catraca_webhook_backlog_age_seconds{instance="a",job="api"}', values: 0+0x4 1000+60x20 }
    promql_expr_test:
      - expr: count(ALERTS)
        eval_time: 4m
        exp_samples: []
      - expr: count(ALERTS{alertstate="firing"})
        eval_time: 18m
        exp_samples: [{ value: 10 }]
