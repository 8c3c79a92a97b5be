//! Handlers that read the graph of jobs by `after`.

use std::collections::{BTreeMap, BTreeSet};

use axum::Json;
use axum::extract::State;
use stagger_api::{
    DependencyParams, DependencyResponse, DependencySortColumn, JobGraph, JobGraphNode,
    JobGraphStatus,
};
use stagger_model::{JobName, SearchTerms, Team, TeamScope};
use stagger_state::ReplicatedState;
use stagger_timetable::{DependencyGraph, JobEdge, JobEdgeIndex, ScheduledJob, truncate_edges};

use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::QueryParams;
use crate::lookup::LookupCostClass;
use crate::paging::PagedQueryParams;
use crate::response::EncodedJson;
use crate::state::AppState;

/// A larger graph cannot be read as a drawing, and the list reaches the rest of it.
const MAX_GRAPH_JOBS: usize = 300;
/// Keeps the response below 300 KiB, even with names of the maximum length.
const MAX_GRAPH_EDGES: usize = 1_500;

/// Authorized [`DependencyParams`].
struct EdgeFilter {
    scope: TeamScope,
    job: Option<JobName>,
    max_depth: usize,
    team: Option<Team>,
    search_terms: SearchTerms,
}

impl EdgeFilter {
    fn authorize_params(caller: &ReadCaller, params: DependencyParams) -> Result<Self, ApiError> {
        let DependencyParams { job, depth, team, search } = params;
        if let Some(job) = &job {
            caller.authorize_job(job)?;
        } else if depth.is_some() {
            return Err(ApiError::from_invalid_input("`depth` requires `job`"));
        }
        Ok(Self {
            scope: caller.get_scope(),
            job,
            max_depth: depth.map_or(usize::MAX, usize::from),
            team: team.map(|team| caller.resolve_team_scope(Some(team))).transpose()?.flatten(),
            search_terms: SearchTerms::parse_terms(&search)?,
        })
    }

    /// Without `job`, a lookup visits the edges of all jobs.
    fn get_cost_class(&self, caller: &ReadCaller) -> LookupCostClass {
        LookupCostClass::from_scan_length(match self.job {
            Some(_) => 0,
            None => caller.node.read_state(|state| state.timetable.count_dependent_jobs()),
        })
    }

    fn matches_search(&self, job: &JobName) -> bool {
        self.search_terms.matches_name(job.as_str())
    }

    fn select_edges<'a>(
        &self,
        state: &ReplicatedState,
        graph: &DependencyGraph<'a>,
    ) -> Result<Vec<JobEdge<'a>>, ApiError> {
        let mut edges = match &self.job {
            Some(job) => {
                super::listing::find_job(state, job)?;
                graph.list_reachable_edges(job, self.max_depth)
            }
            None => graph.list_edges_by_component(),
        };
        edges.retain(|edge| {
            edge.get_jobs().iter().any(|job| job.is_in_team(self.team.as_ref()))
                && edge.get_jobs().iter().any(|job| self.matches_search(job))
        });
        Ok(edges)
    }
}

pub(super) async fn list_dependencies(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<DependencyParams, DependencySortColumn>,
) -> Result<EncodedJson<Vec<DependencyResponse>>, ApiError> {
    let filter = EdgeFilter::authorize_params(&caller, params)?;
    let (offset, limit) = (page.offset.unwrap_or(0), page.limit.unwrap_or(usize::MAX));
    let class = match LookupCostClass::from_row_limit(limit) {
        LookupCostClass::Page => filter.get_cost_class(&caller),
        class => class,
    };
    let lookup =
        app.snapshots.run_lookup(class, caller.get_tenant(), TeamScope::All, move |state, _| {
            let index = app.job_edge_cache.get_index(&state.timetable);
            let graph = DependencyGraph::new(&index, &filter.scope);
            let mut edges = filter.select_edges(state, &graph)?;
            match page.sort.unwrap_or(DependencySortColumn::Job) {
                DependencySortColumn::Job => edges.sort_unstable(),
                DependencySortColumn::UpstreamJob => {
                    edges.sort_unstable_by_key(|edge| edge.get_jobs())
                }
            }
            if page.descending == Some(true) {
                edges.reverse();
            }
            let rows = state.timetable.iter_edge_rows(&edges, offset).take(limit);
            let total_count = edges.iter().map(|edge| edge.row_count).sum();
            Ok(EncodedJson::from_rows(rows).with_total_count(total_count))
        });
    lookup.await
}

pub(super) async fn get_job_graph(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(params): QueryParams<DependencyParams>,
) -> Result<Json<JobGraph>, ApiError> {
    let filter = EdgeFilter::authorize_params(&caller, params)?;
    let lookup = app.snapshots.run_lookup(
        filter.get_cost_class(&caller),
        caller.get_tenant(),
        TeamScope::All,
        move |state, _| {
            build_job_graph(state, &app.job_edge_cache.get_index(&state.timetable), &filter)
        },
    );
    lookup.await.map(Json)
}

fn build_job_graph(
    state: &ReplicatedState,
    index: &JobEdgeIndex,
    filter: &EdgeFilter,
) -> Result<JobGraph, ApiError> {
    let graph = DependencyGraph::new(index, &filter.scope);
    let edges = filter.select_edges(state, &graph)?;
    let mut selected_jobs = BTreeSet::from_iter(edges.iter().flat_map(|edge| edge.get_jobs()));
    selected_jobs.extend(&filter.job);

    let drawn_edges = BTreeSet::from_iter(truncate_edges(&edges, MAX_GRAPH_JOBS, MAX_GRAPH_EDGES));
    let mut upstreams_by_job = BTreeMap::from_iter(filter.job.iter().map(|job| (job, Vec::new())));
    for edge in &drawn_edges {
        upstreams_by_job.entry(edge.upstream).or_default();
        upstreams_by_job.entry(edge.downstream).or_default().push(edge.upstream.clone());
    }
    let nodes = upstreams_by_job.into_iter().map(|(job, upstream_jobs)| JobGraphNode {
        job: job.clone(),
        upstream_jobs,
        omitted_edge_count: graph
            .iter_job_edges(job)
            .filter(|edge| !drawn_edges.contains(edge))
            .count(),
        status: filter.scope.contains_job(job).then(|| get_job_status(state, job)),
    });
    let is_match =
        |job: &&JobName| job.is_in_team(filter.team.as_ref()) && filter.matches_search(job);
    let other_teams = match filter.job {
        Some(_) => graph.list_other_dependent_teams(selected_jobs.iter().copied()),
        None => graph.list_other_dependent_teams(graph.iter_upstream_jobs().filter(is_match)),
    };
    Ok(JobGraph {
        jobs: nodes.collect(),
        job_count: selected_jobs.len(),
        edge_count: edges.len(),
        other_dependent_teams: other_teams.into_iter().collect(),
    })
}

fn get_job_status(state: &ReplicatedState, job: &JobName) -> JobGraphStatus {
    let last_run = state.job_health.get(job).and_then(|health| health.last_run.as_ref());
    JobGraphStatus {
        last_state: last_run.map(|run| run.state),
        has_open_run: state.engine.list_open_launches(job).next().is_some(),
        paused: state.timetable.get_job(job).is_some_and(ScheduledJob::is_paused),
    }
}
