//! Warns about a schedule that is moved between its old and its new time of the current day.

use jiff::civil::Date;
use stagger_model::Timestamp;
use stagger_state::{DefinitionEdit, ReplicatedState};
use stagger_timetable::{SchedulePlan, SchedulePlanner, TimetableEdit};

use super::warnings::MAX_WARNINGS_PER_KIND;

/// If the next times are closer than this, they are the same occurrence or belong to a schedule with several times a day.
const MIN_DISTANCE_SECONDS: u64 = 3600;

pub fn list_moved_date_warnings(
    state: &ReplicatedState,
    edits: &[DefinitionEdit],
    now: Timestamp,
) -> Vec<String> {
    let mut planner = SchedulePlanner::default();
    let warnings = edits.iter().filter(|_| !state.timetable.is_empty()).filter_map(|edit| {
        let DefinitionEdit::Job(TimetableEdit::Put { name, spec, paused: false, .. }) = edit else {
            return None;
        };
        let job = state.timetable.get_job(name).filter(|job| !job.spec.timing.has_same_cron_times(&spec.timing))?;
        let (old_plan, new_plan) = (job.build_plan(&mut planner), planner.build_plan(name, &spec.timing).ok()?);
        let find_next_time = |plan: &SchedulePlan| Some(plan.find_next_occurrence(now)?.scheduled_at);
        let (old_time, new_time) = (find_next_time(&old_plan)?, find_next_time(&new_plan)?);
        if old_time.as_seconds().abs_diff(new_time.as_seconds()) < MIN_DISTANCE_SECONDS {
            None
        } else if new_time < old_time {
            let date = find_shared_date((&new_plan, new_time), &old_plan, now)?;
            Some(format!(
                "{name} launches again at {new_time}, although its old time for {date} has passed: to avoid the extra run, apply the new schedule after that time"
            ))
        } else {
            let date = find_shared_date((&old_plan, old_time), &new_plan, now)?;
            Some(format!(
                "{name} no longer launches at {old_time}, and its new time for {date} has passed: to keep that run, apply the new schedule after that time"
            ))
        }
    });
    warnings.take(MAX_WARNINGS_PER_KIND).collect()
}

/// Returns the date of `next_time` if `other_plan` had that occurrence at or before `now`.
fn find_shared_date(
    (plan, next_time): (&SchedulePlan, Timestamp),
    other_plan: &SchedulePlan,
    now: Timestamp,
) -> Option<Date> {
    let interval = plan.build_scheduled_interval(None, next_time);
    let past_interval =
        other_plan.build_scheduled_interval(None, other_plan.find_latest_scheduled_time(now)?);
    (interval.has_own_date() && interval.is_same_occurrence(&past_interval))
        .then_some(interval.date)
}
