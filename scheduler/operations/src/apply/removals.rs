//! Warnings about the open runs and the pauses of the jobs and pools that edits remove.

use stagger_model::text::format_count;
use stagger_model::{JobName, RunState, Team};
use stagger_state::{AffectedRuns, DefinitionEdit, ReplicatedState};
use stagger_timetable::TimetableEdit;

use super::warnings::MAX_WARNINGS_PER_KIND;

pub fn list_removal_warnings(state: &ReplicatedState, edits: &[DefinitionEdit]) -> Vec<String> {
    let (engine, timetable) = (&state.engine, &state.timetable);
    let removed_jobs = edits.iter().filter_map(|edit| match edit {
        DefinitionEdit::Job(TimetableEdit::Remove(job)) => Some(job),
        _ => None,
    });
    let describe_active_run = |job: &JobName| {
        let mut launches =
            engine.list_open_launches(job).filter(|launch| !engine.is_run_waiting(launch));
        launches.any(|launch| engine.get_run_state(launch) == Some(RunState::Running)).then(|| {
            format!("removed job {job} has an active run, which continues until it finishes: cancel the run with `stagger cancel {job}`")
        })
    };
    let describe_waiting_runs = |job: &JobName| {
        let launches =
            engine.list_open_launches(job).filter(|launch| engine.is_run_waiting(launch));
        Some(format!(
            "removing job {job} cancels {}",
            AffectedRuns::from_launches(&Team::from_job(job), launches)?
        ))
    };
    let describe_backfills = |job: &JobName| {
        let backfills = state.list_pending_backfills().filter(|(_, backfill)| backfill.job == *job);
        let time_count: usize = backfills.map(|(_, backfill)| backfill.pending_times.len()).sum();
        (time_count > 0).then(|| {
            format!(
                "removing job {job} cancels {}",
                format_count(time_count, "pending backfill time")
            )
        })
    };
    let starts_new_job = std::cell::LazyCell::new(|| {
        edits.iter().any(|edit| {
            matches!(edit, DefinitionEdit::Job(TimetableEdit::Put { name, paused: false, .. }) if timetable.get_job(name).is_none())
        })
    });
    let describe_job_pause = |job: &JobName| {
        (timetable.get_job(job)?.is_paused() && *starts_new_job).then(|| {
            format!("removed job {job} is paused, but a job that replaces it is not: add `paused: true` to keep it paused")
        })
    };
    let pool_pauses = edits.iter().filter_map(|edit| match edit {
        DefinitionEdit::RemovePool(pool) if engine.is_pool_paused(pool) => Some(format!(
            "removed pool {pool} is paused, but a pool that replaces it is not: use `stagger pause --pool`"
        )),
        _ => None,
    });

    let mut warnings = Vec::from_iter(pool_pauses.take(MAX_WARNINGS_PER_KIND));
    for describe_job in [
        &describe_active_run as &dyn Fn(_) -> _,
        &describe_waiting_runs,
        &describe_backfills,
        &describe_job_pause,
    ] {
        warnings.extend(removed_jobs.clone().filter_map(describe_job).take(MAX_WARNINGS_PER_KIND));
    }
    warnings
}
