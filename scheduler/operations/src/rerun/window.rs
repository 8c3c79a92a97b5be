//! Recomputes the window of a run from its job's current definition.

use stagger_model::lookup::RunRecord;
use stagger_model::{DataInterval, LaunchName, Pipeline, RunWindow};
use stagger_timetable::{SchedulePlanner, Timetable, UpstreamScope};

use crate::error::{OperationError, Result};

/// Computes the window of `run`, and fails if the job's schedule cannot be evaluated. The run retains its interval and its date.
pub fn compute_run_window(
    timetable: &Timetable,
    planner: &mut SchedulePlanner,
    run: &RunRecord,
    pipeline: &Pipeline,
    scope: UpstreamScope,
) -> Result<RunWindow> {
    let LaunchName { job, scheduled_at, .. } = &run.launch;
    let definition =
        timetable.get_job(job).ok_or_else(|| OperationError::JobNotFound(job.clone()))?;
    planner
        .build_plan(job, &definition.spec.timing)
        .map_err(|cause| OperationError::InvalidTiming { job: job.clone(), cause })?;
    let interval = DataInterval::from_date(run.interval_start, run.date);
    Ok(timetable.compute_run_window(planner, job, pipeline, interval, *scheduled_at, scope))
}
