//! Reports the cluster's size, load and problems.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use stagger_api::{ClusterStatus, HistoryStatus, ServerStatus, StatusParams};
use stagger_cluster::{ClusterNode, ClusterOverview};
use stagger_model::{
    FlushPoint, HistoryFile, HistoryManifest, ProblemKind, RetentionPolicy, Role, RunState,
    TeamScope, Timestamp,
};
use stagger_operations::{IncompleteHistoryError, list_attention_items, summarize_attention_items};
use stagger_state::ReplicatedState;
use stagger_system::get_current_time;
use tokio::task::spawn_blocking;

use super::cluster::list_server_statuses;
use super::workers::describe_missed_heartbeats;
use crate::auth::Principal;
use crate::error::ApiError;
use crate::extract::QueryParams;
use crate::state::AppState;

const MAX_LISTED_FILES: usize = 5;

/// Responds to the root token and to browser sessions even if the cluster has no leader, so that operators can diagnose the outage.
pub(super) async fn get_status(
    principal: Principal,
    State(AppState { node, retention, sso, .. }): State<AppState>,
    QueryParams(StatusParams { omit_attention }): QueryParams<StatusParams>,
) -> Result<Json<ClusterStatus>, ApiError> {
    principal.require_role(Role::Read)?;
    let fetch_overview = async {
        if node.get_health().is_ready {
            node.wait_for_read_index().await?;
        }
        node.get_overview().await
    };
    // The web UI polls, so it does not wait for the end of an outage.
    let overview = match principal.session {
        Some(_) => node.run_while_connected(Duration::ZERO, fetch_overview).await,
        None => fetch_overview.await,
    };
    let (state, scope) = (node.read_state(Clone::clone), principal.grant.get_scope(Role::Read));
    let viewer_scope = scope.clone();
    let team_problems = (state.list_team_problems().into_iter())
        .filter(|(kind, _)| !(omit_attention && *kind == ProblemKind::TeamBreakerOpen))
        .map(|(_, problem)| problem);
    let (cluster_version, cluster_created_at) = (state.cluster_version.0, state.first_entry_at);
    let dead_workers =
        overview.as_ref().ok().map_or_default(|overview| overview.dead_workers.clone());
    // The groups file names teams that other roles may be unable to read.
    let admin_sso = sso.filter(|_| principal.grant.role == Role::Admin);
    let (counts, unknown_teams_problem, attention_problems) = spawn_blocking(move || {
        let attention_items = (!omit_attention)
            .then(|| list_attention_items(&state, &dead_workers, &scope, get_current_time()));
        (
            JobAndRunCounts::from_state(&state, &scope),
            admin_sso.and_then(|sso| sso.describe_unknown_teams(&state)),
            attention_items.map_or_default(summarize_attention_items),
        )
    })
    .await?;
    let JobAndRunCounts { jobs, failing, queued, running, unknown } = counts;

    let mut problems = match &overview {
        Ok(overview) => list_cluster_problems(overview, if omit_attention { 0 } else { queued }),
        Err(error) => vec![error.to_string()],
    };
    let reported_problems = overview
        .as_ref()
        .map_or_else(|_| node.list_local_problems(), |overview| overview.problems.clone());
    problems.extend(
        reported_problems
            .into_iter()
            .chain(team_problems)
            .filter(|problem| {
                viewer_scope.list_team_filters().into_iter().any(|team| problem.is_visible_to(team))
            })
            .map(|problem| problem.description),
    );
    let server_id = node.get_server_id();
    problems
        .extend(unknown_teams_problem.map(|problem| format!("on server {server_id}, {problem}")));
    problems.extend(list_history_problems(&node).await?);
    problems.extend(attention_problems);

    let overview = overview.as_ref().ok();
    let workers = overview.map_or(&[][..], |overview| &overview.workers);
    Ok(Json(ClusterStatus {
        version: env!("CARGO_PKG_VERSION").into(),
        cluster_version,
        server: node.get_server_id(),
        leader: overview.map(|overview| overview.leader),
        servers: list_known_servers(&node, overview),
        workers: workers.len(),
        workers_by_format_version: overview
            .map_or_default(ClusterOverview::count_workers_by_version),
        slots: workers.iter().map(|worker| worker.capacity.slots).fold(0, u32::saturating_add),
        jobs,
        failing,
        queued,
        running,
        unknown,
        history: build_history_status(&node.get_manifest(), retention, cluster_created_at),
        problems,
    }))
}

fn list_known_servers(node: &ClusterNode, overview: Option<&ClusterOverview>) -> Vec<ServerStatus> {
    match overview {
        Some(overview) => list_server_statuses(&overview.servers, Some(overview.leader)),
        None => list_server_statuses(&node.list_servers(), None)
            .into_iter()
            .map(|server| ServerStatus { entries_behind: None, ..server })
            .collect(),
    }
}

/// The numbers of jobs and of open runs.
struct JobAndRunCounts {
    jobs: usize,
    failing: usize,
    queued: usize,
    running: usize,
    unknown: usize,
}

impl JobAndRunCounts {
    fn from_state(state: &ReplicatedState, scope: &TeamScope) -> Self {
        let count_runs = |run_state| match scope {
            TeamScope::All => state.engine.count_runs(run_state),
            TeamScope::Teams(_) => state
                .engine
                .list_open_runs()
                .filter(|(launch, state, _)| *state == run_state && scope.contains_job(&launch.job))
                .count(),
        };
        Self {
            jobs: match scope {
                TeamScope::All => state.timetable.len(),
                TeamScope::Teams(_) => {
                    state.timetable.iter_names().filter(|job| scope.contains_job(job)).count()
                }
            },
            failing: state
                .job_health
                .iter()
                .filter(|(job, health)| health.is_failing() && scope.contains_job(job))
                .count(),
            queued: count_runs(RunState::Queued),
            running: count_runs(RunState::Running),
            unknown: count_runs(RunState::Unknown),
        }
    }
}

/// A file's rows precede its first flush point, so history starts at the cluster's creation until its oldest rows expire or are lost.
fn find_history_start(
    manifest: &HistoryManifest,
    cluster_created_at: Option<Timestamp>,
) -> Option<Timestamp> {
    let find_first_flush =
        |files: &[HistoryFile]| files.iter().map(|file| file.first.to_timestamp()).min();
    let first_flush = find_first_flush(&manifest.files);
    let is_start_lost = find_first_flush(&manifest.lost_files)
        .is_some_and(|lost_flush| first_flush.is_none_or(|first_flush| lost_flush < first_flush));
    let start = manifest.expired_through.map(FlushPoint::to_timestamp).or(cluster_created_at);
    start.filter(|_| !is_start_lost).into_iter().chain(first_flush).min()
}

fn build_history_status(
    manifest: &HistoryManifest,
    retention: RetentionPolicy,
    cluster_created_at: Option<Timestamp>,
) -> HistoryStatus {
    HistoryStatus {
        bytes: manifest.get_total_bytes(),
        files: manifest.files.len(),
        since: find_history_start(manifest, cluster_created_at).map(Timestamp::truncate_to_second),
        expired_through: manifest.expired_through.map(FlushPoint::to_timestamp),
        max_bytes: retention.max_bytes,
        max_age_seconds: retention.max_age.as_secs(),
    }
}

fn list_cluster_problems(overview: &ClusterOverview, queued_run_count: usize) -> Vec<String> {
    let lacks_workers = queued_run_count > 0 && overview.workers.is_empty();
    let unreachable_servers = overview.servers.iter().filter(|server| !server.reachable);
    unreachable_servers
        .map(|server| format!("server {} is unreachable at {}", server.id, server.address))
        .chain(overview.launch_blocker.iter().map(ToString::to_string))
        .chain(describe_digest_mismatch(overview))
        .chain(lacks_workers.then(|| format!("runs are queued, but no worker is connected: start `stagger worker` (queued run count: {queued_run_count})")))
        .chain(overview.workers.iter().filter_map(describe_missed_heartbeats))
        .collect()
}

fn describe_digest_mismatch(overview: &ClusterOverview) -> Option<String> {
    let servers = overview.servers.iter().filter(|server| server.has_digest_mismatch);
    let names: Vec<_> = servers.map(|server| format!("server {}", server.id)).collect();
    (!names.is_empty()).then(|| {
        format!(
            "the state digest of the leader, server {}, differs from that of {}: compare the digests in `stagger status`, and replace the server that is in the minority, which may be the leader",
            overview.leader,
            names.join(" and ")
        )
    })
}

/// Describes this server's lost, missing and corrupt history files.
async fn list_history_problems(node: &ClusterNode) -> Result<Vec<String>, ApiError> {
    let describe_file = |file: &HistoryFile, damage: &str| {
        format!(
            "the history file {} is {damage}: queries that read the file fail unless a peer or the archive has a copy",
            file.get_relative_path()
        )
    };
    let manifest = node.get_manifest();
    let missing_files = node.list_missing_history_files().await?;
    let corrupt_files = node.list_corrupt_history_files().await;
    let file_count = manifest.lost_files.len() + missing_files.len() + corrupt_files.len();
    let lost_files = manifest.lost_files.iter();
    let problems = lost_files
        .map(|file| IncompleteHistoryError::Lost(file.clone().into()).to_string())
        .chain(missing_files.iter().map(|file| describe_file(file, "missing")))
        .chain(corrupt_files.iter().map(|file| describe_file(file, "corrupt")))
        .take(MAX_LISTED_FILES)
        .map(|problem| format!("on server {}, {problem}", node.get_server_id()));
    let summary = (file_count > MAX_LISTED_FILES)
        .then(|| format!("{file_count} history files are lost, missing or corrupt"));
    Ok(problems.chain(summary).collect())
}
