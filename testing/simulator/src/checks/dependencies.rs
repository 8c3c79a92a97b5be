//! Checks that no task starts before its `needs` and its `after` have succeeded. It uses neither run windows nor engine state.

use stagger_model::work::AttemptAssignment;
use stagger_model::{JobName, MAIN_TASK, RunCondition, TaskCommand, Timestamp};

use super::ExternalEffects;
use super::limits::get_assigned_task;
use crate::jobs::{UPSTREAM_JOB, find_pipeline, parse_period_seconds};
use crate::simulation::Simulation;

pub fn assert_dependencies_are_completed(
    simulation: &mut Simulation,
    assignment: &AttemptAssignment,
) {
    assert_needs_are_completed(&simulation.ground_truth, assignment);
    let TaskCommand::Argv(arguments) = &assignment.process.run else { return };
    for dependency in &arguments[1..] {
        let (job, task, times) = match &**dependency {
            UPSTREAM_JOB => {
                let job = UPSTREAM_JOB.parse().unwrap();
                let times = list_upstream_times(simulation, &job, assignment);
                (job, MAIN_TASK, times)
            }
            keyword => {
                let mut times = list_previous_times(simulation, assignment);
                times.retain(|&time| keyword == "previous" || time == assignment.interval.start);
                (assignment.launch.job.clone(), assignment.task.as_str(), times)
            }
        };
        for time in times {
            assert!(
                simulation.ground_truth.is_time_completed(&job, task, time),
                "order: {} started before its dependency {dependency} succeeded for {time}",
                assignment.launch
            );
            let is_backfill = assignment.launch.get_backfill_number().is_some();
            simulation.coverage.record_event(format!(
                "{}after {dependency} checked",
                if is_backfill { "backfill " } else { "" }
            ));
        }
    }
}

fn assert_needs_are_completed(ground_truth: &ExternalEffects, assignment: &AttemptAssignment) {
    let (launch, task) = (&assignment.launch, get_assigned_task(assignment));
    for &dependency_index in task.needs.iter().filter(|_| task.when == RunCondition::Success) {
        let dependency = &find_pipeline(&launch.job).unwrap().tasks[dependency_index as usize];
        assert!(
            ground_truth.is_task_satisfied(launch, dependency)
                || dependency.get_branching().allow_failure,
            "order: task {} of {launch} started before its dependency {} succeeded",
            task.name,
            dependency.name
        );
    }
}

/// Lists the times of `job` in the run's interval, or else its latest earlier time. It lists none that precede the last change of
/// the schedule of `job`, since the run may have used either schedule.
fn list_upstream_times(
    simulation: &Simulation,
    job: &JobName,
    assignment: &AttemptAssignment,
) -> Vec<Timestamp> {
    let Some(schedule) = simulation.log.history.timing_intervals[job].last() else {
        return Vec::new();
    };
    let Some(period) = parse_period_seconds(&schedule.timing) else { return Vec::new() };
    let last = assignment.launch.scheduled_at.as_seconds() / period * period;
    let first = last.min(assignment.interval.start.as_seconds() / period * period + period);
    let times = (first..=last).step_by(period as usize).map(Timestamp::from_seconds);
    times.filter(|&time| time > schedule.after).collect()
}

/// Lists the job's earlier scheduled launches, since the job last lacked `previous` and `previous_task`.
fn list_previous_times(simulation: &Simulation, assignment: &AttemptAssignment) -> Vec<Timestamp> {
    let history = &simulation.log.history;
    let Some(&since) = history.ordered_since.get(&assignment.launch.job) else { return Vec::new() };
    // A trigger can precede the launch of an earlier time that `spread` delays.
    let launches = history.launches.iter().map(|(launch, _)| launch);
    let launches = launches.take_while(|&launch| *launch != assignment.launch);
    let launches =
        launches.filter(|launch| launch.job == assignment.launch.job && launch.suffix.is_none());
    let times = launches.map(|launch| launch.scheduled_at);
    times
        .filter(|&time| {
            since < time
                && time <= assignment.interval.start
                && time < assignment.launch.scheduled_at
        })
        .collect()
}
