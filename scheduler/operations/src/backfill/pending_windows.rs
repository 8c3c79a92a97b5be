//! Recomputes the windows of the pending times of backfills, so that each run waits for the `after` of its definition.

use std::collections::BTreeSet;

use stagger_model::{DataInterval, JobName, JobSpec, Timestamp};
use stagger_state::{DefinitionEdit, ReplicatedState};
use stagger_timetable::{SchedulePlanner, Timetable, TimetableEdit, UpstreamScope};

/// Returns the further edits that must commit with `edits`.
pub fn plan_backfill_window_edits(
    state: &ReplicatedState,
    edits: &[DefinitionEdit],
    now: Timestamp,
) -> Vec<DefinitionEdit> {
    let jobs: BTreeSet<_> =
        state.list_pending_backfills().map(|(_, backfill)| &backfill.job).collect();
    let mut timetable = state.timetable.clone();
    let has_job_edit = apply_job_edits(&mut timetable, edits, &jobs, now);
    let specs: Vec<_> =
        jobs.iter().filter_map(|job| Some(timetable.get_job(job)?.spec.clone())).collect();
    let upstream_jobs =
        specs.iter().flat_map(|spec| list_upstream_jobs(spec)).filter(|job| !jobs.contains(job));
    if !apply_job_edits(&mut timetable, edits, &upstream_jobs.collect(), now) && !has_job_edit {
        return Vec::new();
    }

    let (mut planner, mut window_edits) = (SchedulePlanner::default(), Vec::new());
    for (number, backfill) in state.list_pending_backfills() {
        let Some(job) = timetable.get_job(&backfill.job) else { continue };
        let Some(pipeline) = &job.spec.pipeline else { continue };
        let plan = job.build_plan(&mut planner);
        for (time, old_window) in &backfill.pending_times {
            // A backfill of a job that had no tasks has no intervals.
            let interval = Some(old_window.interval)
                .filter(|&interval| interval != DataInterval::default())
                .unwrap_or_else(|| plan.compute_interval(None, *time));
            let scope = UpstreamScope::AllHistory;
            let window = timetable.compute_run_window(
                &mut planner,
                &job.name,
                pipeline,
                interval,
                *time,
                scope,
            );
            if window != *old_window {
                window_edits.push(DefinitionEdit::SetBackfillWindow(number, *time, window));
            }
        }
    }
    window_edits
}

pub(super) fn list_upstream_jobs(spec: &JobSpec) -> impl Iterator<Item = &JobName> {
    spec.pipeline
        .iter()
        .flat_map(|pipeline| pipeline.iter_upstreams())
        .map(|upstream| &upstream.job)
}

/// Applies the `edits` that define any of `jobs`, and returns whether there is one.
fn apply_job_edits(
    timetable: &mut Timetable,
    edits: &[DefinitionEdit],
    jobs: &BTreeSet<&JobName>,
    now: Timestamp,
) -> bool {
    let old_revision = timetable.get_revision();
    for edit in edits {
        if let DefinitionEdit::Job(edit @ TimetableEdit::Put { name, .. }) = edit
            && jobs.contains(name)
        {
            timetable.apply_edit(now, edit.clone());
        }
    }
    timetable.get_revision() != old_revision
}
