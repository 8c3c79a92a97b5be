//! Serves `/metrics`, with gauge values read from the replicated state.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use stagger_cluster::ClusterOverview;
use stagger_metrics::{GaugeValues, JobGaugeValues, MetricsRegistry, OPEN_STATES, TeamGaugeValues};
use stagger_model::{JobName, Timestamp};
use stagger_timetable::Timetable;
use tokio::sync::Mutex;

use crate::error::ApiError;
use crate::metrics_access::MetricsScraper;
use crate::state::AppState;

/// The mutex also serializes scrapes, because `/metrics` may require no authentication.
static JOB_COUNTS_CACHE: Mutex<Option<JobCounts>> = Mutex::const_new(None);

/// Values that require a scan of all jobs, cached until the timetable's `revision` changes.
struct JobCounts {
    revision: u64,
    jobs_by_team: BTreeMap<String, usize>,
    monitored_jobs: Vec<JobName>,
}

impl JobCounts {
    fn from_timetable(timetable: &Timetable) -> Self {
        let (mut jobs_by_team, mut monitored_jobs) = (BTreeMap::from([("default", 0)]), Vec::new());
        for job in timetable.iter_jobs() {
            *jobs_by_team.entry(job.name.get_team()).or_default() += 1;
            monitored_jobs.extend(
                (job.spec.metrics || job.spec.deadline.is_some()).then(|| job.name.clone()),
            );
        }
        let jobs_by_team =
            jobs_by_team.into_iter().map(|(team, jobs)| (team.into(), jobs)).collect();
        Self { revision: timetable.get_revision(), jobs_by_team, monitored_jobs }
    }
}

pub(crate) async fn serve_metrics(
    _: MetricsScraper,
    State(app): State<AppState>,
) -> Result<impl IntoResponse, ApiError> {
    let node_health = app.node.get_health();
    let overview = if node_health.is_leader { app.node.get_overview().await.ok() } else { None };
    // The guard moves into the background task, which continues even if the scraper disconnects.
    let mut cache = JOB_COUNTS_CACHE.lock().await;
    let render_metrics = move || {
        let (state, manifest, now) = (
            app.node.read_state(Clone::clone),
            app.node.get_manifest(),
            stagger_system::get_current_time(),
        );
        cache.take_if(|job_counts| job_counts.revision != state.timetable.get_revision());
        let job_counts = cache.get_or_insert_with(|| JobCounts::from_timetable(&state.timetable));
        let workers_by_version =
            overview.as_ref().map_or_default(ClusterOverview::count_workers_by_version);
        let (servers, workers) =
            overview.map(|overview| (overview.servers, overview.workers)).unwrap_or_default();
        let history_start =
            manifest.expired_through.or(manifest.files.iter().map(|file| file.first).min());
        app.metrics.render_text(&GaugeValues {
            is_leader: node_health.is_leader,
            is_ready: node_health.is_ready,
            has_nats: node_health.has_bus,
            is_launch_blocked: node_health.launch_blocker.is_some(),
            problem_kinds: node_health.problem_kinds,
            digest_mismatch_count: servers
                .iter()
                .filter(|server| server.has_digest_mismatch)
                .count(),
            cluster_version: state.cluster_version.0,
            workers_by_version,
            term: node_health.term,
            applied_index: node_health.applied_index,
            snapshot_index: node_health.snapshot_index,
            unreachable_servers: servers.iter().filter(|server| !server.reachable).count(),
            entries_behind: servers
                .iter()
                .filter_map(|server| server.entries_behind)
                .max()
                .unwrap_or(0),
            worker_count: node_health.worker_count,
            worker_slots: workers.iter().map(|worker| u64::from(worker.capacity.slots)).sum(),
            // Ignore the default timestamp, which is the due time of a removed job.
            launch_delay: node_health
                .next_due_at
                .filter(|&due_at| due_at > Timestamp::default())
                .map(|due_at| now.get_duration_since(due_at))
                .unwrap_or_default(),
            unpublished_count: state.outbox.len(),
            undelivered_count: state.notifications.undelivered.len(),
            history_bytes: manifest.get_total_bytes(),
            max_history_bytes: app.retention.max_bytes,
            history_file_count: manifest.files.len(),
            history_duration: history_start
                .map(|flush_point| now.get_duration_since(flush_point.to_timestamp()))
                .unwrap_or_default(),
            missing_blob_count: app.node.count_missing_blobs(),
            teams: collect_team_gauge_values(&state, job_counts, now),
            pools: state.engine.list_pool_rows().collect(),
            jobs: job_counts
                .monitored_jobs
                .iter()
                .map(|job| build_job_gauge_values(&state, job))
                .collect(),
        })
    };
    Ok((
        [(CONTENT_TYPE, MetricsRegistry::CONTENT_TYPE)],
        stagger_cluster::run_background_task(render_metrics).await?,
    ))
}

fn collect_team_gauge_values<'a>(
    state: &'a stagger_state::ReplicatedState,
    job_counts: &'a JobCounts,
    now: Timestamp,
) -> BTreeMap<&'a str, TeamGaugeValues> {
    let create_team_reading = |(team, &jobs): (&'a String, _)| {
        (team.as_str(), TeamGaugeValues { job_count: jobs, ..TeamGaugeValues::default() })
    };
    let mut teams: BTreeMap<_, _> =
        job_counts.jobs_by_team.iter().map(create_team_reading).collect();
    for (job, health) in state
        .job_health
        .iter()
        .filter(|(_, health)| health.is_failing() || health.overdue.is_some())
    {
        let team = teams.entry(job.get_team()).or_default();
        team.failing_count += usize::from(health.is_failing());
        team.overdue_count += usize::from(health.overdue.is_some());
    }
    for (team, count) in state.failures.iter_team_counts() {
        teams.entry(team.as_str()).or_default().unresolved_failure_count = count;
    }
    for (team, byte_count) in state.blobs.iter_team_bytes() {
        teams.entry(team.as_str()).or_default().blob_bytes = byte_count;
    }
    for (team, count, _) in state.dropped_notifications.iter_recent_drops(now) {
        teams.entry(team.as_str()).or_default().dropped_notification_count = count;
    }
    for (launch, state, since) in state.engine.list_open_runs() {
        let open_run_stats = &mut teams.entry(launch.job.get_team()).or_default().open_runs;
        if let Some((_, (count, max_age))) =
            OPEN_STATES.iter().zip(open_run_stats).find(|(open_state, _)| **open_state == state)
        {
            (*count, *max_age) = (*count + 1, now.get_duration_since(since).max(*max_age));
        }
    }
    teams
}

fn build_job_gauge_values<'a>(
    state: &stagger_state::ReplicatedState,
    job: &'a JobName,
) -> JobGaugeValues<'a> {
    let health = state.job_health.get(job);
    JobGaugeValues {
        job,
        succeeded_at: health.and_then(|health| health.succeeded_at),
        is_overdue: health.is_some_and(|health| health.overdue.is_some()),
    }
}
