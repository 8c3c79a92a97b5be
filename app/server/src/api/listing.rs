//! Handlers that read job definitions. They read the replicated state, and build only the requested page.

use axum::Json;
use axum::extract::State;
use stagger_api::{
    GetJobParams, JobColumn, JobDefinition, JobState, JobSummary, ListJobsParams, NameColumn,
    SearchParams, TaskDefinition,
};
use stagger_cluster::ClusterError;
use stagger_model::{JobName, JobRow, SearchTerms, TaskSpec, Team, TeamScope, Timestamp};
use stagger_state::{CommandError, JobHealth, ReplicatedState};
use stagger_timetable::forecast::PlannedLaunch;
use stagger_timetable::{SchedulePlanner, ScheduledJob};

use super::metadata::JobFilter;
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::{PathParam, QueryParams};
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

const UPCOMING_LAUNCH_COUNT: usize = 5;

/// Returns `team` if the caller may read it, or without `team` all of the caller's teams.
pub(super) fn resolve_list_scope(
    caller: &ReadCaller,
    team: Option<Team>,
) -> Result<TeamScope, ApiError> {
    match team {
        None => Ok(caller.get_scope()),
        team => Ok(caller.resolve_team_scope(team)?.into()),
    }
}

fn build_job_summary(
    job: &ScheduledJob,
    state: &ReplicatedState,
    planner: &mut SchedulePlanner,
) -> JobSummary {
    let in_words = job.build_plan(planner).format_description();
    let JobRow { job, spec, paused, pause, offset, placement, next_scheduled_at, next_at } =
        job.build_row(planner);
    let JobHealth { last_run: last, succeeded_at, overdue } =
        state.job_health.get(&job).cloned().unwrap_or_default();
    JobSummary {
        team: Team::from_job(&job),
        job,
        schedule: spec.timing.format_schedules(),
        in_words,
        timezone: spec.timing.get_timezone().into(),
        spread: spec.timing.spread.map(|spread| spread.to_string()),
        offset_seconds: offset.as_secs(),
        placement,
        catchup: spec.catchup,
        overlap: spec.overlap,
        max_active_runs: spec.get_max_active_runs(),
        run_timeout_seconds: (spec.pipeline.as_ref())
            .and_then(|pipeline| Some(pipeline.get_run_timeout()?.as_secs_f64())),
        tasks: spec.pipeline.as_ref().map_or(0, |pipeline| pipeline.tasks.len()),
        deadline_seconds: spec.deadline.map(|deadline| deadline.as_secs_f64()),
        paused,
        pause,
        next_scheduled_at,
        next_at,
        last_state: last.as_ref().map(|last| last.state),
        last_finished_at: last.as_ref().map(|last| last.at),
        last_reason: last.as_ref().and_then(|last| last.reason.as_ref().map(ToString::to_string)),
        last_launch: last.map(|last| last.launch),
        last_success_at: succeeded_at,
        overdue_since: overdue.map(|overdue| overdue.since),
        source: spec.source.as_deref().cloned(),
        metadata: spec.get_metadata().clone(),
    }
}

/// Returns the names of the jobs that match `state_filter`, in sorted order.
fn list_job_names(
    state: &ReplicatedState,
    state_filter: Option<JobState>,
) -> Box<dyn Iterator<Item = &JobName> + '_> {
    let filter_by_health = |predicate: fn(&JobHealth) -> bool| {
        state.job_health.iter().filter(move |(_, health)| predicate(health)).map(|(job, _)| job)
    };
    match state_filter {
        None => Box::new(state.timetable.iter_names()),
        Some(JobState::Failing) => Box::new(filter_by_health(JobHealth::is_failing)),
        Some(JobState::Late) => Box::new(filter_by_health(|health| health.overdue.is_some())),
        Some(JobState::Paused) => {
            Box::new(state.timetable.iter_jobs().filter(|job| job.is_paused()).map(|job| &job.name))
        }
    }
}

/// Returns the time by which `column` sorts each job of `sorted_names`.
fn list_sort_times(
    sorted_names: &[&JobName],
    column: JobColumn,
    state: &ReplicatedState,
    planner: &mut SchedulePlanner,
) -> Vec<Option<Timestamp>> {
    match column {
        JobColumn::Job => vec![None; sorted_names.len()],
        JobColumn::LastFinishedAt => (sorted_names.iter())
            .map(|&name| Some(state.job_health.get(name)?.last_run.as_ref()?.at))
            .collect(),
        JobColumn::NextAt => (state.timetable.iter_jobs_by_name(sorted_names))
            .map(|job| {
                let job = job?;
                Some(job.find_next_occurrence(&job.build_plan(planner), planner)?.planned_at)
            })
            .collect(),
    }
}

/// A sort by a time reads every matching job, however small the page is.
fn get_cost_class(column: JobColumn, limit: usize) -> LookupCostClass {
    match column {
        JobColumn::Job => LookupCostClass::from_row_limit(limit),
        JobColumn::LastFinishedAt | JobColumn::NextAt => LookupCostClass::Scan,
    }
}

pub(super) async fn list_jobs(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<ListJobsParams, JobColumn>,
) -> Result<EncodedJson<Vec<JobSummary>>, ApiError> {
    let filter = JobFilter::from_params(&params)?;
    let ListJobsParams { team, state: state_filter, after, .. } = params;
    let scope = resolve_list_scope(&caller, team)?;
    let (column, is_descending) =
        (page.sort.unwrap_or(JobColumn::Job), page.descending == Some(true));
    let is_name_order = column == JobColumn::Job && !is_descending;
    if after.is_some() && !is_name_order {
        return Err(ApiError::from_invalid_input(
            "`after` requires ascending order of `job`: use `offset` with another `sort` or with `descending`",
        ));
    }
    let limit = page.limit.unwrap_or(usize::MAX);
    let lookup = app.snapshots.stream_lookup(
        get_cost_class(column, limit),
        caller.get_tenant(),
        TeamScope::All,
        move |state, _, writer| {
            let mut planner = SchedulePlanner::default();
            let mut names: Vec<_> = list_job_names(state, state_filter)
                .filter(|name| scope.contains_job(name))
                .collect();
            filter.retain_jobs(&mut names, &state.timetable);
            let total_count = names.len();
            if is_name_order {
                let cursor_index = names.partition_point(|&name| Some(name) <= after.as_ref());
                names.drain(
                    ..cursor_index.saturating_add(page.offset.unwrap_or(0)).min(names.len()),
                );
                names.truncate(limit);
            } else {
                let last_time = if is_descending { Timestamp::MIN } else { Timestamp::MAX };
                let times = list_sort_times(&names, column, state, &mut planner).into_iter();
                // `names` is sorted, so an index breaks ties by name.
                let keys = times.map(|time| time.unwrap_or(last_time)).zip(0_usize..);
                let keys = select_page(keys.collect(), &page, Ord::cmp);
                names = keys.into_iter().map(|(_, index)| names[index]).collect();
            }
            let jobs = names.into_iter().filter_map(|name| state.timetable.get_job(name));
            writer.write_page(jobs.collect(), total_count, |job| {
                build_job_summary(job, state, &mut planner)
            })
        },
    );
    lookup.await
}

pub(super) fn find_job<'a>(
    state: &'a ReplicatedState,
    job: &JobName,
) -> Result<&'a ScheduledJob, ClusterError> {
    state.timetable.get_job(job).ok_or_else(|| CommandError::NoSuchJob(job.clone()).into())
}

fn get_tasks(job: &ScheduledJob) -> &[TaskSpec] {
    job.spec.pipeline.as_deref().map_or(&[][..], |pipeline| &pipeline.tasks)
}

fn build_task_definition(task: &TaskSpec, tasks: &[TaskSpec]) -> TaskDefinition {
    TaskDefinition {
        task: task.name.clone(),
        run: if task.is_join() { String::new() } else { task.process.run.to_string() },
        needs: task.needs.iter().map(|&need| tasks[need as usize].name.clone()).collect(),
        after: task.after.iter().map(ToString::to_string).collect(),
        pool: task.pool.clone(),
        group: task.get_group().map(Into::into),
        priority: task.get_priority(),
        metadata: task.get_metadata().clone(),
    }
}

pub(super) async fn list_job_tasks(
    caller: ReadCaller,
    PathParam(name): PathParam<JobName>,
    PagedQueryParams(params, page): PagedQueryParams<SearchParams, NameColumn>,
) -> Result<EncodedJson<Vec<TaskDefinition>>, ApiError> {
    caller.authorize_job(&name)?;
    let (search, state) =
        (SearchTerms::parse_terms(&params.search)?, caller.node.read_state(Clone::clone));
    let tasks = get_tasks(find_job(&state, &name)?);
    let keys = tasks.iter().enumerate().filter(|(_, task)| {
        let labels = [task.name.as_str()].into_iter().chain(task.get_group());
        search.matches_texts(labels.chain(task.get_metadata().iter_texts()))
    });
    let keys = Vec::from_iter(keys.map(|(index, task)| (page.sort.map(|_| &task.name), index)));
    let total_count = keys.len();
    let definitions = select_page(keys, &page, Ord::cmp)
        .into_iter()
        .map(|(_, index)| build_task_definition(&tasks[index], tasks));
    Ok(EncodedJson::from_rows(definitions).with_total_count(total_count))
}

pub(super) async fn get_job(
    caller: ReadCaller,
    PathParam(name): PathParam<JobName>,
    QueryParams(params): QueryParams<GetJobParams>,
) -> Result<Json<JobDefinition>, ApiError> {
    caller.authorize_job(&name)?;
    let state = caller.node.read_state(Clone::clone);
    let job = find_job(&state, &name)?;
    let pipeline = job.spec.pipeline.as_deref();
    let tasks = if params.graph == Some(false) { &[][..] } else { get_tasks(job) };
    let graph = tasks.iter().map(|task| build_task_definition(task, tasks));
    let upcoming_launches = job.list_next_launches(UPCOMING_LAUNCH_COUNT).into_iter();
    Ok(Json(JobDefinition {
        job: build_job_summary(job, &state, &mut SchedulePlanner::default()),
        on_message: job.spec.on_message.as_ref().map(|listener| listener.subject.to_string()),
        params: pipeline.map(|pipeline| pipeline.params.clone()).unwrap_or_default(),
        param_specs: pipeline.map_or_default(|pipeline| pipeline.list_param_specs().to_vec()),
        graph: graph.collect(),
        upcoming: upcoming_launches
            .map(|next| PlannedLaunch {
                planned_at: next.planned_at,
                scheduled_at: next.scheduled_at,
                job: name.clone(),
            })
            .collect(),
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classifies_small_page_as_scan_unless_sorted_by_name() {
        for &column in JobColumn::ALL {
            let is_scan = matches!(get_cost_class(column, 50), LookupCostClass::Scan);
            assert_eq!(is_scan, column != JobColumn::Job, "{column}");
        }
    }
}
