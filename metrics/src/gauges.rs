use std::collections::BTreeMap;
use std::time::Duration;

use prometheus::{Gauge, GaugeVec, Opts, Registry};
use stagger_model::{
    JobName, PoolRow, PoolState, ProblemKind, RunState, Timestamp, format, get_team_name,
};

use crate::counters::EventCounters;
use crate::register_metric;

/// The maximum number of jobs with per-job series. Overdue jobs have priority.
const MAX_JOBS_WITH_SERIES: usize = 5_000;

pub const OPEN_STATES: [RunState; 3] = [RunState::Queued, RunState::Running, RunState::Unknown];

/// The state of one server at scrape time.
#[derive(Debug, Default)]
pub struct GaugeValues<'a> {
    pub is_leader: bool,
    pub is_ready: bool,
    pub has_nats: bool,
    pub is_launch_blocked: bool,
    pub problem_kinds: Vec<ProblemKind>,
    pub digest_mismatch_count: usize,
    pub cluster_version: u8,
    pub term: u64,
    pub applied_index: u64,
    pub snapshot_index: u64,
    pub unreachable_servers: usize,
    pub entries_behind: u64,
    pub worker_count: usize,
    pub worker_slots: u64,
    pub workers_by_version: BTreeMap<u8, usize>,
    pub launch_delay: Duration,
    pub unpublished_count: usize,
    pub undelivered_count: usize,
    pub history_bytes: u64,
    pub max_history_bytes: u64,
    pub history_file_count: usize,
    pub history_duration: Duration,
    pub missing_blob_count: usize,
    pub teams: BTreeMap<&'a str, TeamGaugeValues>,
    pub pools: Vec<PoolRow>,
    pub jobs: Vec<JobGaugeValues<'a>>,
}

#[derive(Debug, Default)]
pub struct TeamGaugeValues {
    pub job_count: usize,
    pub blob_bytes: u64,
    pub failing_count: usize,
    pub unresolved_failure_count: usize,
    pub overdue_count: usize,
    pub dropped_notification_count: u64,
    /// The run count and the age of the oldest run, for each state in [`OPEN_STATES`].
    pub open_runs: [(usize, Duration); 3],
}

#[derive(Debug)]
pub struct JobGaugeValues<'a> {
    pub job: &'a JobName,
    pub succeeded_at: Option<Timestamp>,
    pub is_overdue: bool,
}

/// A gauge's name, help text and value accessor.
type GaugeDefinition<T> = (&'static str, &'static str, fn(&T) -> f64);

#[rustfmt::skip]
const POOL_GAUGES: [GaugeDefinition<PoolRow>; 7] = [
    ("stagger_pool_slots", "The pool's slot limit.", |pool| pool.spec.slots.into()),
    ("stagger_pool_slots_in_use", "Slots in use by running attempts.", |pool| pool.slots_in_use.into()),
    ("stagger_pool_waiting_attempts", "Tasks and items in the pool's queue.", |pool| pool.waiting_count as f64),
    ("stagger_pool_retries_left", "Retries that the retry budget currently allows; 0 if the pool has no budget.", |pool| pool.remaining_retries.unwrap_or(0).into()),
    ("stagger_pool_retries_deferred", "Retries deferred by the retry budget.", |pool| pool.deferred_count as f64),
    ("stagger_pool_held", "1 while the pool's breaker blocks its queue.", |pool| (pool.state == PoolState::Held).into()),
    ("stagger_pool_paused", "1 while the pool is paused.", |pool| (pool.state == PoolState::Paused).into()),
];

#[rustfmt::skip]
const TEAM_GAUGES: [GaugeDefinition<TeamGaugeValues>; 6] = [
    ("stagger_dropped_notifications", "Notifications that were never delivered; 0 from a day after the last drop.", |team| team.dropped_notification_count as f64),
    ("stagger_team_jobs", "Jobs in the timetable.", |team| team.job_count as f64),
    ("stagger_blob_bytes", "The size of the retained blobs, as it counts towards the team's limit.", |team| team.blob_bytes as f64),
    ("stagger_failing_jobs", "Jobs whose latest run failed.", |team| team.failing_count as f64),
    ("stagger_unresolved_failures", "Ranges of failed or missed times that have neither succeeded since nor been acknowledged.", |team| team.unresolved_failure_count as f64),
    ("stagger_overdue_jobs", "Jobs that have missed a deadline, and have not succeeded since.", |team| team.overdue_count as f64),
];

impl GaugeValues<'_> {
    pub(crate) fn build_registry(&self, counters: &EventCounters) -> Registry {
        let registry = Registry::new();
        for (name, help, value) in self.list_server_gauges() {
            register_metric(&registry, Gauge::new(name, help)).set(value);
        }
        let register_gauge = |name, help, labels: &[&str]| {
            register_metric(&registry, GaugeVec::new(Opts::new(name, help), labels))
        };
        register_gauge("stagger_build_info", "Always 1.", &["version"])
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1.0);
        let problem_gauge = register_gauge(
            "stagger_problem",
            "1 while this server reports a problem of this kind; `stagger status` describes it.",
            &["kind"],
        );
        for kind in ProblemKind::ALL {
            let is_reported = self.problem_kinds.contains(kind);
            problem_gauge.with_label_values(&[kind.as_str()]).set(is_reported.into());
        }
        let worker_gauge = register_gauge(
            "stagger_workers_by_format_version",
            "Workers connected to the leader, by the newest format version that they support.",
            &["version"],
        );
        for (version, &count) in &self.workers_by_version {
            worker_gauge.with_label_values(&[version.to_string()]).set(count as f64);
        }
        for (name, help, read_value) in POOL_GAUGES {
            let gauge = register_gauge(name, help, &["pool"]);
            self.pools.iter().for_each(|pool| {
                gauge
                    .with_label_values(&[counters.register_pool(pool.pool.as_str())])
                    .add(read_value(pool))
            });
        }
        // A ratio of the two sums above would hide one long queue among the pools that share a label.
        let backlog_gauge = register_gauge(
            "stagger_pool_waiting_attempts_per_slot",
            "Tasks and items in the pool's queue, divided by its slot limit; the maximum over pools that share a label.",
            &["pool"],
        );
        for pool in &self.pools {
            let gauge =
                backlog_gauge.with_label_values(&[counters.register_pool(pool.pool.as_str())]);
            gauge.set(gauge.get().max(pool.waiting_count as f64 / f64::from(pool.spec.slots)));
        }
        for (name, help, read_value) in TEAM_GAUGES {
            let gauge = register_gauge(name, help, &["team"]);
            self.teams.iter().for_each(|(team, team_values)| {
                gauge
                    .with_label_values(&[counters.register_team(team)])
                    .add(read_value(team_values))
            });
        }

        let run_count_gauge = register_gauge(
            "stagger_open_runs",
            "Runs that are queued, running or unknown.",
            &["team", "state"],
        );
        let age_gauge = register_gauge(
            "stagger_oldest_open_run_age_seconds",
            "Time since the oldest open run was launched.",
            &["team", "state"],
        );
        for (team, team_values) in &self.teams {
            for (state, (count, age)) in OPEN_STATES.iter().zip(team_values.open_runs) {
                let labels = [counters.register_team(team), state.as_str()];
                run_count_gauge.with_label_values(&labels).add(count as f64);
                let oldest_age = age_gauge.with_label_values(&labels);
                oldest_age.set(oldest_age.get().max(age.as_secs_f64()));
            }
        }

        // Prometheus reserves the label `job`.
        let success_gauge = register_gauge(
            "stagger_job_last_success_timestamp_seconds",
            "Unix time of the job's last success; 0 if it has never succeeded.",
            &["team", "job_name"],
        );
        let overdue_gauge = register_gauge(
            "stagger_job_overdue",
            "1 from a missed deadline until the job succeeds.",
            &["team", "job_name"],
        );
        let prioritized_jobs = [true, false].into_iter().flat_map(|is_overdue| {
            self.jobs.iter().filter(move |job| job.is_overdue == is_overdue)
        });
        for JobGaugeValues { job, succeeded_at, is_overdue } in
            prioritized_jobs.take(MAX_JOBS_WITH_SERIES)
        {
            let labels = [get_team_name(job.as_str()), job.as_str()];
            success_gauge
                .with_label_values(&labels)
                .set(succeeded_at.map_or(0, Timestamp::as_seconds) as f64);
            overdue_gauge.with_label_values(&labels).set((*is_overdue).into());
        }
        registry
    }

#[rustfmt::skip]
    fn list_server_gauges(&self) -> [(&'static str, &'static str, f64); 24] {
        [
            ("stagger_leader", "1 on the leader.", self.is_leader.into()),
            ("stagger_ready", "1 while the server is connected to its cluster and has caught up with the Raft log.", self.is_ready.into()),
            ("stagger_nats_connected", "1 while the server is connected to NATS.", self.has_nats.into()),
            ("stagger_launching_held", "1 on the leader while launching is blocked; `stagger status` shows the reason.", self.is_launch_blocked.into()),
            ("stagger_archive_failing", "1 on a leader whose last copy to the archive failed.", self.problem_kinds.contains(&ProblemKind::ArchiveFailing).into()),
            ("stagger_format_version", "The newest format version that this server supports.", format::VERSION.into()),
            ("stagger_cluster_version", "The newest format version that the cluster may write.", self.cluster_version.into()),
            ("stagger_state_digest_mismatches", "Servers whose state digest differs from the leader's; 0 on other servers.", self.digest_mismatch_count as f64),
            ("stagger_raft_term", "The current Raft term, which increases with each election.", self.term as f64),
            ("stagger_raft_applied_index", "Index of the last Raft log entry that this server has applied.", self.applied_index as f64),
            ("stagger_raft_snapshot_index", "Index of the last Raft log entry in this server's snapshot.", self.snapshot_index as f64),
            ("stagger_raft_unreachable_servers", "Servers that are unreachable from the leader; 0 on other servers.", self.unreachable_servers as f64),
            ("stagger_raft_follower_lag_entries", "Replication lag of the slowest server, in entries; 0 on other servers.", self.entries_behind as f64),
            ("stagger_workers", "Workers connected to the leader; 0 on other servers.", self.worker_count as f64),
            ("stagger_worker_slots", "Total slots of connected workers; 0 on other servers.", self.worker_slots as f64),
            ("stagger_jobs", "Jobs in the timetable.", self.teams.values().map(|team| team.job_count).sum::<usize>() as f64),
            ("stagger_launch_delay_seconds", "Time that the earliest due launch has waited to start.", self.launch_delay.as_secs_f64()),
            ("stagger_unpublished_launches", "Started launches that the stream has not acknowledged.", self.unpublished_count as f64),
            ("stagger_undelivered_notices", "Notifications awaiting delivery.", self.undelivered_count as f64),
            ("stagger_missing_blobs", "Retained blobs that this server lacks and could not fetch.", self.missing_blob_count as f64),
            ("stagger_history_bytes", "The size of this server's history files.", self.history_bytes as f64),
            ("stagger_history_limit_bytes", "The value of --history-size on this server.", self.max_history_bytes as f64),
            ("stagger_history_files", "The number of history files on this server.", self.history_file_count as f64),
            ("stagger_history_reach_seconds", "The length of the time range for which history is complete.", self.history_duration.as_secs_f64()),
        ]
    }
}
