//! Lists the connected and the dead workers.

use stagger_api::{ListWorkersParams, PageParams, WorkerColumn, WorkerResponse, WorkerState};
use stagger_cluster::ClusterOverview;
use stagger_model::SearchTerms;
use stagger_state::WorkerSummary;

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::paging::{PagedQueryParams, select_page};
use crate::response::EncodedJson;

/// A running worker sends a heartbeat every second.
const MISSED_HEARTBEAT_THRESHOLD_SECONDS: u64 = 3;

pub(super) async fn list_workers(
    caller: ReadCaller,
    PagedQueryParams(params, page): PagedQueryParams<ListWorkersParams, WorkerColumn>,
) -> Result<EncodedJson<Vec<WorkerResponse>>, ApiError> {
    let search = SearchTerms::parse_terms(params.search.as_deref().unwrap_or_default())?;
    let overview = caller.node.get_overview().await?;
    let engine = caller.node.read_state(|state| state.engine.clone());
    let build_page = move || {
        let is_selected = |&(worker, state): &(&WorkerSummary, _)| {
            matches_state(state, &params) && search.matches_fields(&list_searched_fields(worker))
        };
        let workers = Vec::from_iter(list_workers_with_state(&overview).filter(is_selected));
        let capacities = workers.iter().map(|(worker, _)| &worker.capacity);
        let waiting_counts = engine.count_waiting_attempts_per_worker(capacities);
        let rows = workers.iter().zip(waiting_counts).map(build_response).collect();
        EncodedJson::from_rows(select_worker_page(rows, &page)).with_total_count(workers.len())
    };
    Ok(tokio::task::spawn_blocking(build_page).await?)
}

pub(super) fn list_workers_with_state(
    overview: &ClusterOverview,
) -> impl Iterator<Item = (&WorkerSummary, WorkerState)> {
    let workers = overview.workers.iter().map(|worker| match has_missed_heartbeats(worker) {
        true => (worker, WorkerState::Unresponsive),
        false => (worker, WorkerState::Connected),
    });
    workers.chain(overview.dead_workers.iter().map(|worker| (worker, WorkerState::Dead)))
}

fn has_missed_heartbeats(worker: &WorkerSummary) -> bool {
    worker.heartbeat_age.as_secs() >= MISSED_HEARTBEAT_THRESHOLD_SECONDS
}

fn matches_state(state: WorkerState, params: &ListWorkersParams) -> bool {
    match params.state {
        Some(selected_state) => state == selected_state,
        None => state != WorkerState::Dead || params.include_dead == Some(true),
    }
}

fn list_searched_fields(worker: &WorkerSummary) -> Vec<String> {
    let labels = worker.capacity.labels.iter().map(|(key, value)| format!("{key}={value}"));
    labels.chain([worker.id.name.to_string()]).collect()
}

fn build_response(
    (&(worker, state), waiting_count): (&(&WorkerSummary, WorkerState), u64),
) -> WorkerResponse {
    let capabilities = &worker.capacity.capabilities;
    WorkerResponse {
        worker: worker.id.name.to_string(),
        state,
        labels: worker.capacity.labels.clone(),
        kubernetes: capabilities.accounts.iter().map(|access| access.account.to_string()).collect(),
        format_version: capabilities.version,
        slots: worker.capacity.slots,
        running: worker.running_count,
        waiting: if state == WorkerState::Dead { 0 } else { waiting_count },
        silent_seconds: worker.heartbeat_age.as_secs(),
    }
}

/// By default, sorts dead workers first, and otherwise by name.
fn select_worker_page(
    rows: Vec<WorkerResponse>,
    page: &PageParams<WorkerColumn>,
) -> Vec<WorkerResponse> {
    let get_sort_key = |row: &WorkerResponse| match page.sort {
        None => u64::from(row.state != WorkerState::Dead),
        Some(WorkerColumn::Worker) => 0,
        Some(WorkerColumn::State) => row.state as u64,
        Some(WorkerColumn::Running) => row.running as u64,
        Some(WorkerColumn::Waiting) => row.waiting,
        Some(WorkerColumn::SilentSeconds) => row.silent_seconds,
    };
    // After a reboot, two sessions have the same name, so the heartbeat age breaks the tie.
    select_page(rows, page, |left, right| {
        let [left, right] =
            [left, right].map(|row| (get_sort_key(row), &row.worker, row.silent_seconds));
        left.cmp(&right)
    })
}

/// Returns a warning if `worker` has running attempts and has missed several heartbeats.
pub(super) fn describe_missed_heartbeats(worker: &WorkerSummary) -> Option<String> {
    let (name, seconds) = (&worker.id.name, worker.heartbeat_age.as_secs());
    (worker.running_count > 0 && has_missed_heartbeats(worker))
        .then(|| format!("worker {name} has sent no heartbeat for {seconds}s"))
}
