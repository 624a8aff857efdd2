# promtool test rules alerts_test.yml.
rule_files: [alerts.yml]

tests:
  - name: a healthy fleet with a restart, a short outage of NATS and a breaker that closes again
    interval: 1m
    input_series:
      - {series: 'up{job="halfhalt", instance="a"}', values: 1x9 0 1x30}
      - {series: 'up{job="other", instance="z"}', values: 0x40}
      - {series: 'halfhalt_ready{job="halfhalt", instance="a"}', values: 1x9 stale 0 1x7 0 1x20}
      - {series: 'halfhalt_ready{job="halfhalt", instance="b"}', values: 1x19 0 1x20}
      - {series: 'halfhalt_partitions_owned{job="halfhalt", instance="a"}', values: 9x9 stale 9x8 0 9x20}
      - {series: 'halfhalt_partitions_owned{job="halfhalt", instance="b"}', values: 8x19 0 8x20}
      - {series: 'halfhalt_lag_seconds{job="halfhalt", instance="a"}', values: 0x20 30 5 0x18}
      - {series: 'halfhalt_problems_total{job="halfhalt", instance="a", problem="disconnected"}', values: 0x19 9x21}
      - {series: 'halfhalt_problems_total{job="halfhalt", instance="a", problem="fault"}', values: 3x9 stale 0x30}
      - {series: 'halfhalt_problems_total{job="halfhalt", instance="a", problem="log_gap"}', values: 0x40}
      - {series: 'halfhalt_skipped_messages_total{job="halfhalt", instance="a"}', values: 2x40}
      - {series: 'halfhalt_skipped_events_total{job="halfhalt", instance="a"}', values: 0x40}
      - {series: 'halfhalt_config_last_reload_successful{job="halfhalt", instance="a"}', values: 1x4 0 0 1x34}
      - {series: 'halfhalt_webhook_messages_total{job="halfhalt", instance="a", status="retried"}', values: 0+1x40}
      - {series: 'halfhalt_commands_total{job="halfhalt", action="cancel", decision="issued"}', values: 0+1x40}
      - {series: 'halfhalt_command_outcomes_total{job="halfhalt", action="cancel", status="applied"}', values: 0+1x40}
      - {series: 'halfhalt_breakers{job="halfhalt", instance="a", state="open"}', values: 0x4 1x2 0x33}
      - {series: 'halfhalt_breakers{job="halfhalt", instance="a", state="closed"}', values: 4x40}
      - {series: 'halfhalt_emitter_dropped_total{job="halfhalt", instance="a"}', values: 7x9 stale 0x30}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[41m])', eval_time: 40m, exp_samples: []}

  - name: the token is wrong
    interval: 1m
    input_series:
      - {series: 'up{job="halfhalt", instance="a"}', values: 0x10}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="HalfhaltAbsent"}', value: 1}
          - {labels: '{alertname="HalfhaltProcessorDown"}', value: 1}

  - name: NATS stays down
    interval: 1m
    input_series:
      - {series: 'up{job="halfhalt", instance="a"}', values: 1x30}
      - {series: 'halfhalt_ready{job="halfhalt", instance="a"}', values: 0x30}
      - {series: 'halfhalt_partitions_owned{job="halfhalt", instance="a"}', values: 0x30}
      - {series: 'halfhalt_problems_total{job="halfhalt", instance="a", problem="disconnected"}', values: 0+120x30}
    alert_rule_test:
      - alertname: HalfhaltPartitionsUnowned
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: halfhalt, severity: critical}
            exp_annotations:
              summary: Only 0 of 17 partitions are being watched, so some runs are unwatched.
              description: Run `halfhalt status`. The usual cause is a NATS that is down, has no quorum or is at a limit.
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="HalfhaltPartitionsUnowned"}', value: 1}
          - {labels: '{alertname="HalfhaltProcessorDown"}', value: 1}
          - {labels: '{alertname="HalfhaltUnstable"}', value: 1}

  - name: states that last
    interval: 1m
    input_series:
      - {series: 'halfhalt_ready{job="halfhalt", instance="a"}', values: 1x10}
      - {series: 'halfhalt_lag_seconds{job="halfhalt", instance="a"}', values: 3+1x10}
      - {series: 'halfhalt_config_last_reload_successful{job="halfhalt", instance="a"}', values: 0x10}
      - {series: 'halfhalt_breakers{job="halfhalt", instance="a", state="open"}', values: 1 0 1 0 1 0 1}
      - {series: 'halfhalt_breakers{job="halfhalt", instance="a", state="probing"}', values: 0 1 0 1 0 1 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="HalfhaltBreakerOpen"}', value: 1}
          - {labels: '{alertname="HalfhaltLagging"}', value: 1}
          - {labels: '{alertname="HalfhaltPolicyNotReloaded"}', value: 1}

  - name: things that happen once fire at once, and resolve
    interval: 1m
    input_series:
      - {series: 'halfhalt_ready{job="halfhalt", instance="a"}', values: 1x30}
      - {series: 'halfhalt_problems_total{job="halfhalt", instance="a", problem="fault"}', values: &once 0x4 1x25}
      - {series: 'halfhalt_problems_total{job="halfhalt", instance="a", problem="log_gap"}', values: *once}
      - {series: 'halfhalt_skipped_messages_total{job="halfhalt", instance="a"}', values: 0x30}
      - {series: 'halfhalt_skipped_events_total{job="halfhalt", instance="a"}', values: *once}
      - {series: 'halfhalt_webhook_messages_total{job="halfhalt", instance="a", status="failed"}', values: *once}
      - {series: 'halfhalt_commands_total{job="halfhalt", action="cancel", decision="cap"}', values: *once}
      - {series: 'halfhalt_command_outcomes_total{job="halfhalt", action="cancel", status="undelivered"}', values: *once}
      - {series: 'halfhalt_emitter_dropped_total{job="halfhalt", instance="a"}', values: *once}
      - {series: 'halfhalt_emitter_dropped_total{job="halfhalt", instance="b"}', values: *once}
    promql_expr_test:
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="HalfhaltCancelCapReached"}', value: 1}
          - {labels: '{alertname="HalfhaltCancelUndelivered"}', value: 1}
          - {labels: '{alertname="HalfhaltEventsDropped"}', value: 1}
          - {labels: '{alertname="HalfhaltEventsUnreadable"}', value: 1}
          - {labels: '{alertname="HalfhaltLogGap"}', value: 1}
          - {labels: '{alertname="HalfhaltProblem"}', value: 1}
          - {labels: '{alertname="HalfhaltWebhookFailing"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: []}
