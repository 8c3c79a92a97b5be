# Each alert has an entry in docs/runbook.md, and a case in alerts.test.yml.
# Every aggregation retains the target label `cluster`, so that one cluster never hides the alerts of another.
# The label value (other) sums several teams or pools, so compare with `> 0`, never with `== 1`.
groups:
  - name: stagger
    rules:
      - alert: StaggerNoLeader
        # Service discovery drops the targets of deleted servers, so a cluster is expected for a day after its last scrape.
        # `on (instance)` ignores the previous labels of a target that was relabelled.
        expr: |-
          group by (cluster) (
            up{job="stagger"} or on (instance) last_over_time(up{job="stagger"}[1d]) or absent_over_time(up{job="stagger"}[1d])
          )
          unless on (cluster) stagger_leader == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The cluster has no leader, so nothing launches
          runbook: docs/runbook.md#staggernoleader
      - alert: StaggerMultipleLeaders
        expr: sum by (cluster) (stagger_leader) > 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Several clusters have the same cluster label, and hide each other's alerts
          runbook: docs/runbook.md#staggermultipleleaders
      - alert: StaggerServerDown
        expr: up{job="stagger"} == 0 or stagger_ready == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The server {{ $labels.instance }} is down or not ready
          runbook: docs/runbook.md#staggerserverdown
      - alert: StaggerFrequentElections
        expr: max by (cluster) (changes(stagger_raft_term[15m])) > 3
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Leadership keeps changing
          runbook: docs/runbook.md#staggerfrequentelections
      - alert: StaggerFollowerLagging
        expr: max by (cluster) (stagger_raft_follower_lag_entries) > 1000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: A follower is far behind the leader
          runbook: docs/runbook.md#staggerfollowerlagging
      - alert: StaggerNatsDisconnected
        expr: stagger_nats_connected == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The server {{ $labels.instance }} is disconnected from NATS
          runbook: docs/runbook.md#staggernatsdisconnected
      - alert: StaggerLaunchingHeld
        # StaggerProblem names these causes, with the same severity.
        expr: |-
          max by (cluster) (stagger_launching_held) > 0
          unless on (cluster) stagger_problem{kind=~"clock_skew|stream_conflict"} > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Launching is blocked
          runbook: docs/runbook.md#staggerlaunchingheld
      - alert: StaggerLaunchesLate
        expr: max by (cluster) (stagger_launch_delay_seconds and stagger_leader == 1) > 60
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Launches are over a minute late
          runbook: docs/runbook.md#staggerlauncheslate
      - alert: StaggerLaunchesUnconfirmed
        expr: |-
          sum by (cluster) (increase(stagger_unconfirmed_launches_total[30m])) > 0
          unless on (cluster) stagger_problem{kind="stream_data_lost"} > 0
        labels: { severity: warning }
        annotations:
          summary: NATS lost its data while launches were being published
          runbook: docs/runbook.md#staggerlaunchesunconfirmed
      - alert: StaggerNoWorkers
        expr: |-
          max by (cluster) (stagger_workers and stagger_leader == 1) == 0
          and on (cluster) stagger_open_runs{state="queued"} > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: Runs are queued, and no worker is connected
          runbook: docs/runbook.md#staggernoworkers
      - alert: StaggerOutcomeUnknown
        expr: max by (cluster, team) (stagger_open_runs{state="unknown"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A run of {{ $labels.team }} has an unknown outcome
          runbook: docs/runbook.md#staggeroutcomeunknown
      - alert: StaggerJobOverdue
        expr: max by (cluster, team, job_name) (stagger_job_overdue) > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job_name }} has missed its deadline"
          runbook: docs/runbook.md#staggerjoboverdue
      - alert: StaggerJobsFailing
        expr: max by (cluster, team) (stagger_failing_jobs) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Jobs of {{ $labels.team }} are failing
          runbook: docs/runbook.md#staggerjobsfailing
      - alert: StaggerFailuresUnresolved
        expr: max by (cluster, team) (stagger_unresolved_failures) > 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: Failed or missed launches of {{ $labels.team }} have been neither rerun nor acknowledged
          runbook: docs/runbook.md#staggerfailuresunresolved
      - alert: StaggerTimesSkipped
        expr: sum by (cluster, team) (increase(stagger_skips_total{reason="backlog"}[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: Scheduled times of {{ $labels.team }} were skipped beyond max_backlog
          runbook: docs/runbook.md#staggertimesskipped
      - alert: StaggerPoolHeld
        expr: max by (cluster, pool) (stagger_pool_held) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: The breaker is open in the pool {{ $labels.pool }}
          runbook: docs/runbook.md#staggerpoolheld
      - alert: StaggerPoolBacklog
        expr: max by (cluster, pool) (stagger_pool_waiting_attempts_per_slot) > 10
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: The pool {{ $labels.pool }} has had a long queue for 20 minutes
          runbook: docs/runbook.md#staggerpoolbacklog
      - alert: StaggerRetryBudgetSpent
        expr: max by (cluster, pool) (stagger_pool_retries_deferred) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Retries in the pool {{ $labels.pool }} are waiting for its retry budget
          runbook: docs/runbook.md#staggerretrybudgetspent
      - alert: StaggerStateDiverged
        expr: max by (cluster) (stagger_state_digest_mismatches) > 0
        labels: { severity: critical }
        annotations:
          summary: The servers have different states after the same log entry
          runbook: docs/runbook.md#staggerstatediverged
      - alert: StaggerArchiveFailing
        expr: max by (cluster) (stagger_archive_failing) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Copying snapshots to the archive fails
          runbook: docs/runbook.md#staggerarchivefailing
      - alert: StaggerNoticesUndelivered
        # A restored cluster sends no notifications until it is resumed.
        expr: |-
          max by (cluster) (stagger_undelivered_notices) > 0
          unless on (cluster) stagger_problem{kind="paused_after_restore"} > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Webhook delivery is failing
          runbook: docs/runbook.md#staggernoticesundelivered
      - alert: StaggerNotificationsDropped
        expr: max by (cluster, team) (stagger_dropped_notifications) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Notifications of team {{ $labels.team }} were dropped
          runbook: docs/runbook.md#staggernotificationsdropped
      - alert: StaggerHistoryCutShort
        expr: stagger_history_bytes > 0.9 * stagger_history_limit_bytes and stagger_history_reach_seconds < 35 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: History on {{ $labels.instance }} is near its size limit, and covers less than 35 days
          runbook: docs/runbook.md#staggerhistorycutshort
      # The second rule for stagger_problem matches every other kind, including future ones.
      # archive_failing, notifications_dropped and webhook_failing have their own alerts above.
      - alert: StaggerProblem
        expr: |-
          max by (cluster, kind) (stagger_problem{kind=~"clock_skew|paused_after_restore|stream_conflict|stream_data_lost"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations: &problem_annotations
          summary: "`stagger status` reports the problem {{ $labels.kind }}"
          runbook: docs/runbook.md#staggerproblem
      - alert: StaggerProblem
        expr: |-
          max by (cluster, kind) (
            stagger_problem{kind!~"clock_skew|paused_after_restore|stream_conflict|stream_data_lost", kind!~"archive_failing|notifications_dropped|webhook_failing"}
          ) > 0
        for: 1m
        labels: { severity: warning }
        annotations: *problem_annotations
