# promtool test rules alerts.test.yml
# In each case, the cluster `prod` fails after ten minutes. The cluster `staging` stays healthy, and must not hide the alert.
rule_files: [alerts.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="stagger", cluster="prod", instance="a"}', values: 1x41 }
      - { series: 'up{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 1x10 0x30 }
      - { series: 'stagger_leader{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerNoLeader }
      - eval_time: 35m
        alertname: StaggerNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: The cluster has no leader, so nothing launches
              runbook: docs/runbook.md#staggernoleader
  - interval: 1m
    input_series:
      - { series: 'up{job="stagger", cluster="prod", instance="a"}', values: 1x10 0x30 }
      - { series: 'up{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerServerDown }
      - eval_time: 35m
        alertname: StaggerServerDown
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, job: stagger, instance: a }
            exp_annotations:
              summary: The server a is down or not ready
              runbook: docs/runbook.md#staggerserverdown
  - interval: 1m
    input_series:
      - { series: 'stagger_raft_term{job="stagger", cluster="prod", instance="a"}', values: 1x10 1+1x30 }
      - { series: 'stagger_raft_term{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerFrequentElections }
      - eval_time: 35m
        alertname: StaggerFrequentElections
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod }
            exp_annotations:
              summary: Leadership keeps changing
              runbook: docs/runbook.md#staggerfrequentelections
  - interval: 1m
    input_series:
      - { series: 'stagger_raft_follower_lag_entries{job="stagger", cluster="prod", instance="a"}', values: 2x10 5000x30 }
      - { series: 'stagger_raft_follower_lag_entries{job="stagger", cluster="staging", instance="b"}', values: 2x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerFollowerLagging }
      - eval_time: 35m
        alertname: StaggerFollowerLagging
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod }
            exp_annotations:
              summary: A follower is far behind the leader
              runbook: docs/runbook.md#staggerfollowerlagging
  - interval: 1m
    input_series:
      - { series: 'stagger_nats_connected{job="stagger", cluster="prod", instance="a"}', values: 1x10 0x30 }
      - { series: 'stagger_nats_connected{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerNatsDisconnected }
      - eval_time: 35m
        alertname: StaggerNatsDisconnected
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod, job: stagger, instance: a }
            exp_annotations:
              summary: The server a is disconnected from NATS
              runbook: docs/runbook.md#staggernatsdisconnected
  - interval: 1m
    input_series:
      - { series: 'stagger_launching_held{job="stagger", cluster="prod", instance="a"}', values: 0x10 1x30 }
      - { series: 'stagger_launching_held{job="stagger", cluster="staging", instance="b"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerLaunchingHeld }
      - eval_time: 35m
        alertname: StaggerLaunchingHeld
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: Launching is blocked
              runbook: docs/runbook.md#staggerlaunchingheld
  - interval: 1m
    input_series:
      - { series: 'stagger_launch_delay_seconds{job="stagger", cluster="prod", instance="a"}', values: 0x10 100+60x30 }
      - { series: 'stagger_launch_delay_seconds{job="stagger", cluster="staging", instance="b"}', values: 0x41 }
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 1x41 }
      - { series: 'stagger_leader{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerLaunchesLate }
      - eval_time: 35m
        alertname: StaggerLaunchesLate
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: Launches are over a minute late
              runbook: docs/runbook.md#staggerlauncheslate
  - interval: 1m
    input_series:
      - { series: 'stagger_unconfirmed_launches_total{job="stagger", cluster="prod", instance="a"}', values: 0x10 3x30 }
      - { series: 'stagger_unconfirmed_launches_total{job="stagger", cluster="staging", instance="b"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerLaunchesUnconfirmed }
      - eval_time: 35m
        alertname: StaggerLaunchesUnconfirmed
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod }
            exp_annotations:
              summary: NATS lost its data while launches were being published
              runbook: docs/runbook.md#staggerlaunchesunconfirmed
  - interval: 1m
    input_series:
      - { series: 'stagger_workers{job="stagger", cluster="prod", instance="a"}', values: 2x10 0x30 }
      - { series: 'stagger_workers{job="stagger", cluster="staging", instance="b"}', values: 2x41 }
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 1x41 }
      - { series: 'stagger_leader{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
      - { series: 'stagger_open_runs{job="stagger", cluster="prod", instance="a", team="sales", state="queued"}', values: 4x41 }
      - { series: 'stagger_open_runs{job="stagger", cluster="staging", instance="b", team="sales", state="queued"}', values: 4x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerNoWorkers }
      - eval_time: 35m
        alertname: StaggerNoWorkers
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: Runs are queued, and no worker is connected
              runbook: docs/runbook.md#staggernoworkers
  - interval: 1m
    input_series:
      - { series: 'stagger_open_runs{job="stagger", cluster="prod", instance="a", team="sales", state="unknown"}', values: 0x10 1x30 }
      - { series: 'stagger_open_runs{job="stagger", cluster="staging", instance="b", team="sales", state="unknown"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerOutcomeUnknown }
      - eval_time: 35m
        alertname: StaggerOutcomeUnknown
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod, team: sales }
            exp_annotations:
              summary: A run of sales has an unknown outcome
              runbook: docs/runbook.md#staggeroutcomeunknown
  - interval: 1m
    input_series:
      - { series: 'stagger_job_overdue{job="stagger", cluster="prod", instance="a", team="sales", job_name="sales.nightly"}', values: 0x10 1x30 }
      - { series: 'stagger_job_overdue{job="stagger", cluster="staging", instance="b", team="sales", job_name="sales.nightly"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerJobOverdue }
      - eval_time: 35m
        alertname: StaggerJobOverdue
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod, team: sales, job_name: sales.nightly }
            exp_annotations:
              summary: sales.nightly has missed its deadline
              runbook: docs/runbook.md#staggerjoboverdue
  - interval: 1m
    input_series:
      - { series: 'stagger_failing_jobs{job="stagger", cluster="prod", instance="a", team="sales"}', values: 0x10 2x30 }
      - { series: 'stagger_failing_jobs{job="stagger", cluster="staging", instance="b", team="sales"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerJobsFailing }
      - eval_time: 35m
        alertname: StaggerJobsFailing
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, team: sales }
            exp_annotations:
              summary: Jobs of sales are failing
              runbook: docs/runbook.md#staggerjobsfailing
  - interval: 1m
    input_series:
      - { series: 'stagger_unresolved_failures{job="stagger", cluster="prod", instance="a", team="sales"}', values: 0x10 1x70 }
      - { series: 'stagger_unresolved_failures{job="stagger", cluster="staging", instance="b", team="sales"}', values: 1x40 0x40 }
    alert_rule_test:
      - { eval_time: 65m, alertname: StaggerFailuresUnresolved }
      - eval_time: 75m
        alertname: StaggerFailuresUnresolved
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, team: sales }
            exp_annotations:
              summary: Failed or missed launches of sales have been neither rerun nor acknowledged
              runbook: docs/runbook.md#staggerfailuresunresolved
  - interval: 1m
    input_series:
      - { series: 'stagger_skips_total{job="stagger", cluster="prod", instance="a", team="sales", reason="backlog"}', values: 0x10 9x30 }
      - { series: 'stagger_skips_total{job="stagger", cluster="staging", instance="b", team="sales", reason="backlog"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerTimesSkipped }
      - eval_time: 35m
        alertname: StaggerTimesSkipped
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, team: sales }
            exp_annotations:
              summary: Scheduled times of sales were skipped beyond max_backlog
              runbook: docs/runbook.md#staggertimesskipped
  - interval: 1m
    input_series:
      - { series: 'stagger_pool_held{job="stagger", cluster="prod", instance="a", pool="db"}', values: 0x10 1x30 }
      - { series: 'stagger_pool_held{job="stagger", cluster="staging", instance="b", pool="db"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerPoolHeld }
      - eval_time: 35m
        alertname: StaggerPoolHeld
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod, pool: db }
            exp_annotations:
              summary: The breaker is open in the pool db
              runbook: docs/runbook.md#staggerpoolheld
  - interval: 1m
    input_series:
      - { series: 'stagger_pool_waiting_attempts_per_slot{job="stagger", cluster="prod", instance="a", pool="db"}', values: 10x10 11x30 }
      - { series: 'stagger_pool_waiting_attempts_per_slot{job="stagger", cluster="staging", instance="b", pool="db"}', values: 10x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerPoolBacklog }
      - eval_time: 35m
        alertname: StaggerPoolBacklog
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, pool: db }
            exp_annotations:
              summary: The pool db has had a long queue for 20 minutes
              runbook: docs/runbook.md#staggerpoolbacklog
  - interval: 1m
    input_series:
      - { series: 'stagger_pool_retries_deferred{job="stagger", cluster="prod", instance="a", pool="db"}', values: 0x10 7x30 }
      - { series: 'stagger_pool_retries_deferred{job="stagger", cluster="staging", instance="b", pool="db"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerRetryBudgetSpent }
      - eval_time: 35m
        alertname: StaggerRetryBudgetSpent
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, pool: db }
            exp_annotations:
              summary: Retries in the pool db are waiting for its retry budget
              runbook: docs/runbook.md#staggerretrybudgetspent
  - interval: 1m
    input_series:
      - { series: 'stagger_state_digest_mismatches{job="stagger", cluster="prod", instance="a"}', values: 0x10 1x30 }
      - { series: 'stagger_state_digest_mismatches{job="stagger", cluster="staging", instance="b"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerStateDiverged }
      - eval_time: 12m
        alertname: StaggerStateDiverged
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: The servers have different states after the same log entry
              runbook: docs/runbook.md#staggerstatediverged
  - interval: 1m
    input_series:
      - { series: 'stagger_archive_failing{job="stagger", cluster="prod", instance="a"}', values: 0x10 1x30 }
      - { series: 'stagger_archive_failing{job="stagger", cluster="staging", instance="b"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerArchiveFailing }
      - eval_time: 35m
        alertname: StaggerArchiveFailing
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod }
            exp_annotations:
              summary: Copying snapshots to the archive fails
              runbook: docs/runbook.md#staggerarchivefailing
  - interval: 1m
    input_series:
      - { series: 'stagger_undelivered_notices{job="stagger", cluster="prod", instance="a"}', values: 0x10 2x30 }
      - { series: 'stagger_undelivered_notices{job="stagger", cluster="staging", instance="b"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerNoticesUndelivered }
      - eval_time: 35m
        alertname: StaggerNoticesUndelivered
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod }
            exp_annotations:
              summary: Webhook delivery is failing
              runbook: docs/runbook.md#staggernoticesundelivered
  - interval: 1m
    input_series:
      - { series: 'stagger_dropped_notifications{job="stagger", cluster="prod", instance="a", team="sales"}', values: 0x10 2x30 }
      - { series: 'stagger_dropped_notifications{job="stagger", cluster="staging", instance="b", team="sales"}', values: 0x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerNotificationsDropped }
      - eval_time: 35m
        alertname: StaggerNotificationsDropped
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, team: sales }
            exp_annotations:
              summary: Notifications of team sales were dropped
              runbook: docs/runbook.md#staggernotificationsdropped
  - interval: 1m
    input_series:
      - { series: 'stagger_history_bytes{job="stagger", cluster="prod", instance="a"}', values: 10x10 95x30 }
      - { series: 'stagger_history_bytes{job="stagger", cluster="staging", instance="b"}', values: 10x41 }
      - { series: 'stagger_history_limit_bytes{job="stagger", cluster="prod", instance="a"}', values: 100x41 }
      - { series: 'stagger_history_limit_bytes{job="stagger", cluster="staging", instance="b"}', values: 100x41 }
      - { series: 'stagger_history_reach_seconds{job="stagger", cluster="prod", instance="a"}', values: 86400x41 }
      - { series: 'stagger_history_reach_seconds{job="stagger", cluster="staging", instance="b"}', values: 86400x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerHistoryCutShort }
      - eval_time: 35m
        alertname: StaggerHistoryCutShort
        exp_alerts:
          - exp_labels: { severity: warning, cluster: prod, job: stagger, instance: a }
            exp_annotations:
              summary: History on a is near its size limit, and covers less than 35 days
              runbook: docs/runbook.md#staggerhistorycutshort
  - name: every server is stopped
    interval: 1m
    input_series:
      - { series: 'up{job="stagger", cluster="prod", instance="a"}', values: 1x10 0x30 }
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 1x10 stale }
      - { series: 'up{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
      - { series: 'stagger_leader{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerNoLeader }
      - eval_time: 12m
        alertname: StaggerNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: The cluster has no leader, so nothing launches
              runbook: docs/runbook.md#staggernoleader
  - name: service discovery drops every target of a cluster
    interval: 1m
    input_series:
      - { series: 'up{job="stagger", cluster="prod", instance="a"}', values: 1x10 stale }
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 1x10 stale }
      - { series: 'up{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
      - { series: 'stagger_leader{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - eval_time: 35m
        alertname: StaggerNoLeader
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: The cluster has no leader, so nothing launches
              runbook: docs/runbook.md#staggernoleader
  - name: no server was ever scraped
    interval: 1m
    alert_rule_test:
      - eval_time: 2m
        alertname: StaggerNoLeader
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: The cluster has no leader, so nothing launches
              runbook: docs/runbook.md#staggernoleader
  - name: a healthy target gains the label cluster
    interval: 1m
    input_series:
      - { series: 'up{job="stagger", instance="a"}', values: 1x10 stale }
      - { series: 'stagger_leader{job="stagger", instance="a"}', values: 1x10 stale }
      - { series: 'up{job="stagger", cluster="prod", instance="a"}', values: _x11 1x30 }
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: _x11 1x30 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerNoLeader }
      - { eval_time: 35m, alertname: StaggerNoLeader }
  - name: two clusters have the same label
    interval: 1m
    input_series:
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 1x41 }
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="c"}', values: _x11 1x30 }
      - { series: 'stagger_leader{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerMultipleLeaders }
      - eval_time: 35m
        alertname: StaggerMultipleLeaders
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: Several clusters have the same cluster label, and hide each other's alerts
              runbook: docs/runbook.md#staggermultipleleaders
  - name: the worker count is unknown without a leader
    interval: 1m
    input_series:
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 0x41 }
      - { series: 'stagger_workers{job="stagger", cluster="prod", instance="a"}', values: 0x41 }
      - { series: 'stagger_open_runs{job="stagger", cluster="prod", instance="a", team="sales", state="queued"}', values: 4x41 }
    alert_rule_test:
      - { eval_time: 35m, alertname: StaggerNoWorkers }
  - name: only another cluster has queued runs
    interval: 1m
    input_series:
      - { series: 'stagger_leader{job="stagger", cluster="prod", instance="a"}', values: 1x41 }
      - { series: 'stagger_workers{job="stagger", cluster="prod", instance="a"}', values: 0x41 }
      - { series: 'stagger_open_runs{job="stagger", cluster="staging", instance="b", team="sales", state="queued"}', values: 4x41 }
    alert_rule_test:
      - { eval_time: 35m, alertname: StaggerNoWorkers }
  - name: two breakers are open among the pools that share (other)
    interval: 1m
    input_series:
      - { series: 'stagger_pool_held{job="stagger", cluster="prod", instance="a", pool="(other)"}', values: 0x10 2x30 }
    alert_rule_test:
      - eval_time: 35m
        alertname: StaggerPoolHeld
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod, pool: (other) }
            exp_annotations:
              summary: The breaker is open in the pool (other)
              runbook: docs/runbook.md#staggerpoolheld
  - name: each problem kind raises one alert, however many servers report it
    interval: 1m
    input_series:
      - { series: 'stagger_problem{job="stagger", cluster="prod", instance="a", kind="stream_conflict"}', values: 0x10 1x30 }
      - { series: 'stagger_problem{job="stagger", cluster="prod", instance="c", kind="stream_conflict"}', values: 0x10 1x30 }
      - { series: 'stagger_problem{job="stagger", cluster="staging", instance="b", kind="stream_conflict"}', values: 0x41 }
      - { series: 'stagger_problem{job="stagger", cluster="prod", instance="a", kind="token_expiring"}', values: 0x10 1x30 }
      - { series: 'stagger_problem{job="stagger", cluster="prod", instance="a", kind="archive_failing"}', values: 0x10 1x30 }
      - { series: 'stagger_problem{job="stagger", cluster="prod", instance="a", kind="webhook_failing"}', values: 0x10 1x30 }
    alert_rule_test:
      - { eval_time: 10m, alertname: StaggerProblem }
      - eval_time: 35m
        alertname: StaggerProblem
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod, kind: stream_conflict }
            exp_annotations:
              summary: "`stagger status` reports the problem stream_conflict"
              runbook: docs/runbook.md#staggerproblem
          - exp_labels: { severity: warning, cluster: prod, kind: token_expiring }
            exp_annotations:
              summary: "`stagger status` reports the problem token_expiring"
              runbook: docs/runbook.md#staggerproblem
  - name: StaggerProblem replaces the less specific alerts, in its own cluster only
    interval: 1m
    input_series:
      - { series: 'stagger_problem{job="stagger", cluster="staging", instance="b", kind="clock_skew"}', values: 1x41 }
      - { series: 'stagger_problem{job="stagger", cluster="staging", instance="b", kind="stream_data_lost"}', values: 1x41 }
      - { series: 'stagger_launching_held{job="stagger", cluster="staging", instance="b"}', values: 1x41 }
      - { series: 'stagger_unconfirmed_launches_total{job="stagger", cluster="staging", instance="b"}', values: 0x10 3x30 }
      - { series: 'stagger_problem{job="stagger", cluster="prod", instance="a", kind="clock_skew"}', values: 0x41 }
      - { series: 'stagger_launching_held{job="stagger", cluster="prod", instance="a"}', values: 1x41 }
      - { series: 'stagger_problem{job="stagger", cluster="staging", instance="b", kind="paused_after_restore"}', values: 1x41 }
      - { series: 'stagger_undelivered_notices{job="stagger", cluster="staging", instance="b"}', values: 2x41 }
    alert_rule_test:
      - { eval_time: 35m, alertname: StaggerLaunchesUnconfirmed }
      - { eval_time: 35m, alertname: StaggerNoticesUndelivered }
      - eval_time: 35m
        alertname: StaggerLaunchingHeld
        exp_alerts:
          - exp_labels: { severity: critical, cluster: prod }
            exp_annotations:
              summary: Launching is blocked
              runbook: docs/runbook.md#staggerlaunchingheld
