groups:
  - name: halfhalt-itself
    rules:
      - alert: HalfhaltAbsent
        expr: absent(halfhalt_ready{job="halfhalt"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No processor can be scraped, so agents may be running unwatched.
          description: Check that `halfhalt serve` runs, and that Prometheus has its token.

      - alert: HalfhaltPartitionsUnowned
        expr: sum by (job) (halfhalt_partitions_owned) < 17
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Only {{ $value }} of 17 partitions are being watched, so some runs are unwatched.
          description: Run `halfhalt status`. The usual cause is a NATS that is down, has no quorum or is at a limit.

      - alert: HalfhaltProcessorDown
        expr: up{job="halfhalt"} == 0 or halfhalt_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The processor {{ $labels.instance }} is down or not ready.
          description: Its log names the cause.

      - alert: HalfhaltLagging
        expr: halfhalt_lag_seconds > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The processor {{ $labels.instance }} is behind the log, and holds its commands back.
          description: Add processors, or give NATS more CPU.

      - alert: HalfhaltUnstable
        expr: sum without (problem) (increase(halfhalt_problems_total{problem=~"disconnected|owner_restarted"}[5m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: The processor {{ $labels.instance }} keeps losing its connection, lease or partitions.
          description: Look for a starved CPU or a slow NATS. A longer --lease rides out more.

      - alert: HalfhaltProblem
        expr: >-
          increase(halfhalt_problems_total{
            problem=~"fault|observer_failed|snapshot_failed|snapshot_ignored|snapshot_rebuilt|too_large"
          }[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The processor {{ $labels.instance }} met the problem {{ $labels.problem }}.
          description: Its log has the details.

      - alert: HalfhaltLogGap
        expr: sum by (job) (increase(halfhalt_problems_total{problem="log_gap"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Events may have left the stream unread.
          description: Raise --max-bytes or --retention, with --update-streams.

      - alert: HalfhaltEventsUnreadable
        expr: >-
          sum by (job) (increase(halfhalt_skipped_messages_total[15m]) + increase(halfhalt_skipped_events_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Processors skip messages that they cannot read.
          description: The log has the subject, which names the sender's namespace, and the reason.

      - alert: HalfhaltPolicyNotReloaded
        expr: halfhalt_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The processor {{ $labels.instance }} refused its new policy.
          description: Its log says why. The old policy is in force; mend the file before the next restart.

      - alert: HalfhaltWebhookFailing
        expr: sum by (job) (increase(halfhalt_webhook_messages_total{status="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Findings did not reach the webhook.
          description: Run `halfhalt findings` to see them.

  - name: halfhalt-agents
    rules:
      - alert: HalfhaltCancelCapReached
        expr: sum by (job) (increase(halfhalt_commands_total{action="cancel", decision="cap"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: More runs are due to be cancelled than the policy's cap allows.
          description: Many agents are looping, or the policy is wrong. See `halfhalt findings`; `halfhalt silence` mutes.

      - alert: HalfhaltCancelUndelivered
        expr: sum by (job) (increase(halfhalt_command_outcomes_total{action="cancel", status="undelivered"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A cancel got no receipt, so its run may still be going.
          description: See `halfhalt ps`.

      - alert: HalfhaltBreakerOpen
        expr: sum by (job) (halfhalt_breakers{state=~"open|probing"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Agents are waiting for a dependency that keeps failing.
          description: Run `halfhalt status` to see which.

      - alert: HalfhaltEventsDropped
        expr: max by (job) (increase(halfhalt_emitter_dropped_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Agents have dropped events, which the detectors never saw.
          description: They could not reach NATS for longer than their queue lasts. Their own logs say why.
