mod balancing;
mod corpus;
mod hashing;
mod properties;
mod scenarios;
mod schedules;

use stagger_model::{ScheduleSpec, SpreadWindow, Timestamp};
use stagger_timetable::{ScheduleOccurrence, SchedulePlan, SchedulePlanner, ScheduleSpecError};

fn build_schedule_spec(schedules: &str, zone: &str, spread: Option<SpreadWindow>) -> ScheduleSpec {
    ScheduleSpec {
        schedules: schedules.split('|').map(Into::into).collect(),
        timezone: Some(zone.into()),
        spread,
        calendar: None,
    }
}

fn build_plan(job: &str, schedules: &str, zone: &str) -> Result<SchedulePlan, ScheduleSpecError> {
    SchedulePlanner::default()
        .build_plan(&job.parse().unwrap(), &build_schedule_spec(schedules, zone, None))
}

fn iter_occurrences(
    plan: &SchedulePlan,
    after: Timestamp,
) -> impl Iterator<Item = ScheduleOccurrence> {
    std::iter::successors(plan.find_next_occurrence(after), |last| {
        plan.find_next_occurrence(last.scheduled_at)
    })
}

fn list_next_scheduled_times(schedule: &str, zone: &str, after: &str, count: usize) -> Vec<String> {
    let plan = build_plan("sales.nightly", schedule, zone).unwrap();
    iter_occurrences(&plan, after.parse().unwrap())
        .take(count)
        .map(|occurrence| occurrence.scheduled_at.to_string())
        .collect()
}
