# Example Prometheus rules for `guardctl exporter`. Tune the thresholds to your traffic.
groups:
  - name: guard
    rules:
      - alert: GuardNodeDown
        expr: guard_up == 0 or guard_discovery_up == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A node does not answer, or lacks the module. {{ $labels.node }}"

      - alert: GuardBreakerOpen
        expr: guard_breaker_open == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Loads of {{ $labels.prefix }} keep failing, so misses are refused."

      - alert: GuardGateRejectedARealRow
        # A watcher rebuilds within seconds, so a scrape can miss this; its log cannot.
        expr: max_over_time(guard_gate_audit_failed[15m]) == 1
        labels: { severity: critical }
        annotations:
          summary: "A writer of {{ $labels.prefix }} skips GUARD.DEL. The server's log names the key."

      - alert: GuardGateOpen
        # A restart removes the gate and its series, so look for one that was there lately.
        expr: |
          (max by (instance, prefix) (max_over_time(guard_gate_sealed[6h]))
            * on (instance) group_left count by (instance) (guard_primary == 1))
          unless on (instance, prefix)
          (sum by (instance, prefix) (guard_gate_sealed)
            == on (instance) group_left count by (instance) (guard_primary == 1))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The gate of {{ $labels.prefix }} is open or gone on a primary. Run guardctl gate sync --watch."

      - alert: GuardFollowerStopped
        expr: min by (instance, follower) (guard_follower_running) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Changed rows stay cached, and a PostgreSQL slot holds log. Start the follower, or run guardctl follow --teardown --name {{ $labels.follower }}."

      - alert: GuardFollowerBehind
        expr: max by (instance, follower) (guard_follower_delay_seconds) > 10
          and min by (instance, follower) (guard_follower_running) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The follower {{ $labels.follower }} is {{ $value | humanizeDuration }} behind the database."

      - alert: GuardFollowerGone
        # A restart without data forgets a stopped follower, whose slot still holds log.
        expr: |
          max by (instance, follower) (max_over_time(guard_follower_running[6h]))
          unless on (instance, follower) guard_follower_running
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Redis no longer knows the follower {{ $labels.follower }}. Start it, unless it was torn down."

      - alert: GuardOverBudget
        expr: sum by (instance, prefix) (rate(guard_replies_total{reply="retry_limit"}[5m])) > 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Readers of {{ $labels.prefix }} are refused for lack of origin budget."

      - alert: GuardLowHitRate
        expr: |
          sum by (instance, prefix) (rate(guard_replies_total{reply=~"hit|stale|refresh|null_cached"}[10m]))
          / (sum by (instance, prefix) (rate(guard_replies_total{reply!~"null_gate|null_invalid"}[10m])) > 10)
          < 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The cache answers {{ $value | humanizePercentage }} of the reads of {{ $labels.prefix }}."

      - alert: GuardFillsFenced
        expr: rate(guard_fenced_total[10m]) / (rate(guard_loads_total[10m]) > 1) > 0.5
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Keys of {{ $labels.prefix }} are written faster than they load. Consider GUARD.SOFTDEL."

      - alert: GuardFlightsNearCap
        expr: guard_flights / guard_max_flights > 0.9 or guard_flight_bytes / guard_max_flight_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is near guard.max-flights, or the part of guard.max-bookkeeping that flights may use."

      - alert: GuardInboxesNearCap
        expr: guard_inbox_bytes / guard_max_inbox_bytes > 0.7
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is short of memory for inboxes, so readers will have to poll. Raise guard.max-bookkeeping."

      - alert: GuardSweepNeverEnds
        expr: guard_purges_pending > 0 and guard_primary == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is purged more often than it can sweep. Prefer tags to frequent prefix purges."

      - alert: GuardPanicked
        expr: increase(guard_panics_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The module caught a panic on {{ $labels.node }}. See the server's log."
