# Prometheus alert rules for a service that is built with Catraca's feature `metrics`, and has a `MetricsObserver`.
# operations.md says what to do about each.
groups:
  - name: catraca
    rules:
      - alert: CatracaStoreDown
        expr: catraca_open_breakers > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot reach a node of its store. Each process enforces its limits alone, and keys get 503."

      - alert: CatracaStoreFailing
        expr: sum by (job) (rate(catraca_events_total{kind="store_failed"}[5m])) > 1
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "Calls to the store keep failing. The service's log has the cause."

      - alert: CatracaStoreSlow
        expr: histogram_quantile(0.99, sum by (job, store, le) (rate(catraca_store_seconds_bucket{operation="limits"}[5m]))) > 0.1
        for: 10m
        labels: { severity: ticket }
        annotations:
          summary: "One check in a hundred on {{ $labels.store }} takes more than 100 ms. At 500 ms it fails."

      - alert: CatracaCallsQueued
        expr: catraca_queued_calls > 4000
        for: 2m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} has half filled a queue to its store. At 8,192 calls it answers 503."

      - alert: CatracaHandlersPilingUp
        expr: catraca_running_handlers > 8000
        for: 5m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} nears the default max_running of 10,000, where new keys get 503."

      - alert: CatracaSettlementsWaiting
        expr: catraca_waiting_settlements > 1000
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} cannot settle its meters. After five minutes their estimates stand."

      - alert: CatracaChargesWaiting
        expr: catraca_waiting_charges > 0
        for: 1m
        labels: { severity: page }
        annotations:
          summary: "{{ $labels.instance }} has charges that the books have not taken. They are lost if it stops: do not restart it."

      # A counter is absent until its first event, and `increase` would miss that one.
      - alert: CatracaPromiseBroken
        expr: >
          increase(catraca_events_total{kind=~"lost|unsettled|evicted"}[15m]) > 0
          or (catraca_events_total{kind=~"lost|unsettled|evicted"} unless catraca_events_total offset 15m)
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} has reported {{ $labels.kind }}: a result, a settlement or a counter is gone."

      - alert: CatracaHoldsLapsed
        expr: >
          increase(catraca_events_total{kind="lapsed"}[15m]) > 0
          or (catraca_events_total{kind="lapsed"} unless catraca_events_total offset 15m)
        labels: { severity: ticket }
        annotations:
          summary: "Holds on the balance {{ $labels.rule }} have lapsed, so calls may be unpaid. The journal has each one."

      - alert: CatracaWebhooksWaiting
        expr: max by (job) (catraca_webhook_backlog_age_seconds) > 900
        for: 5m
        labels: { severity: ticket }
        annotations:
          summary: "A webhook has not been delivered for 15 minutes. The gateway's log has the cause. Events are dropped after three days."

      - alert: CatracaLogLinesDropped
        expr: increase(catraca_log_lines_dropped_total[15m]) > 0
        labels: { severity: ticket }
        annotations:
          summary: "{{ $labels.instance }} has dropped lines of its log or of its access log, since they cannot be written fast enough."
