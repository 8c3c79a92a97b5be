//! Generates the history of the cluster on which the web UI is tested and timed.

use std::collections::BTreeMap;
use std::time::Duration;

use stagger_harness::HistoryBuilder;
use stagger_model::{
    AttemptRow, AttemptState, DataInterval, HistoryEvent, JobName, Launch, LaunchCause, LaunchName,
    LaunchRow, Placement, PublishStatus, Reason, RunParameters, RunRow, RunState, TaskRow,
    TaskState, Timestamp, WaitReason,
};

const HOUR_SECONDS: i64 = 3_600;
const DAY_SECONDS: i64 = 24 * HOUR_SECONDS;
/// Each task needs the previous one.
const HOURLY_TASKS: [&str; 4] = ["extract", "transform", "load", "report"];
const HOURLY_RUN_COUNT: i64 = 365 * 24;
/// One in this many runs fails.
const FAILURE_PERIOD: i64 = 97;

#[derive(Default)]
struct HistoryGenerator {
    /// The events of each file, by the end of its time range in seconds.
    files: BTreeMap<i64, Vec<HistoryEvent>>,
    sequence: u64,
}

/// Writes a year of runs of `scale.hourly`, and the past day's launch of each of `daily_jobs`. A tenth of those launch in one minute.
pub(super) fn write_history(builder: &HistoryBuilder, daily_jobs: &[JobName], now: Timestamp) {
    let end_second = (now.as_seconds() / HOUR_SECONDS - 1) * HOUR_SECONDS;
    let mut generator = HistoryGenerator::default();
    for index in 0..HOURLY_RUN_COUNT {
        let second = end_second - (HOURLY_RUN_COUNT - index) * HOUR_SECONDS;
        let name = generator.add_launch("scale.hourly".parse().unwrap(), second, Placement::Fixed);
        generator.add_hourly_run(name, index % FAILURE_PERIOD == 0);
    }
    for (index, job) in (0..).zip(daily_jobs) {
        let (age_seconds, placement) = match index % 10 {
            0 => (3 * HOUR_SECONDS, Placement::Fixed),
            _ => (1 + index * 7_919 % DAY_SECONDS, Placement::Hashed),
        };
        generator.add_launch(job.clone(), end_second - age_seconds, placement);
    }
    for (file_end_second, events) in generator.files {
        builder.write_events(Timestamp::from_seconds(file_end_second.min(end_second)), &events);
    }
}

impl HistoryGenerator {
    fn add_event(&mut self, launch: &LaunchName, event: HistoryEvent) {
        let file_seconds = 7 * DAY_SECONDS;
        let file_end_second = (launch.scheduled_at.as_seconds() / file_seconds + 1) * file_seconds;
        self.files.entry(file_end_second).or_default().push(event);
    }

    fn add_launch(&mut self, job: JobName, second: i64, placement: Placement) -> LaunchName {
        let at = Timestamp::from_seconds(second);
        let name = LaunchName::from_schedule(job, at);
        self.sequence += 1;
        let cause = LaunchCause::Schedule;
        let launch =
            Launch { name: name.clone(), cause, placement, planned_at: at, launched_at: at };
        let status = PublishStatus::Stored { sequence: self.sequence, at };
        self.add_event(&name, HistoryEvent::Launch(LaunchRow::Launched(launch, status)));
        name
    }

    /// In a failed run, the task `load` fails.
    fn add_hourly_run(&mut self, launch: LaunchName, has_failed: bool) {
        let mut rng = fastrand::Rng::with_seed(self.sequence);
        let mut time = launch.scheduled_at;
        for (position, task) in HOURLY_TASKS.into_iter().enumerate() {
            let state = match task {
                "load" if has_failed => TaskState::Failed,
                "report" if has_failed => TaskState::UpstreamFailed,
                _ => TaskState::Succeeded,
            };
            let started_at = (state != TaskState::UpstreamFailed).then_some(time);
            time = time + Duration::from_secs(started_at.map_or(0, |_| rng.u64(20..200)));
            let row = TaskRow {
                launch: launch.clone(),
                try_number: 1,
                task: task.parse().unwrap(),
                position: position as u32,
                first_try: 1,
                needs: Vec::from_iter(
                    HOURLY_TASKS[..position].last().map(|need| need.parse().unwrap()),
                ),
                state,
                pool: Some("scale".parse().unwrap()),
                items: None,
                items_succeeded: None,
                items_failed: None,
                items_skipped: None,
                allow_failure: false,
                first_generation: 0,
                marked_by: None,
                expected: None,
                ready_at: started_at,
                started_at,
                finished_at: Some(time),
                reason: None,
            };
            if started_at.is_some() {
                self.add_event(&launch, HistoryEvent::Attempt(build_attempt_row(&row).into()));
            }
            self.add_event(&launch, HistoryEvent::Task(row.into()));
        }
        let interval_start = launch.scheduled_at - Duration::from_hours(1);
        let row = RunRow {
            launch: launch.clone(),
            try_number: 1,
            state: if has_failed { RunState::Failed } else { RunState::Succeeded },
            interval_start,
            date: DataInterval { start: interval_start, utc_offset_seconds: 0 }.get_start_date(),
            params: RunParameters::new(),
            message: None,
            queued_at: launch.scheduled_at,
            started_at: Some(launch.scheduled_at),
            finished_at: Some(time),
            reason: has_failed.then_some(Reason::ExitCode(1)),
        };
        self.add_event(&launch, HistoryEvent::Run(row.into()));
    }
}

fn build_attempt_row(task: &TaskRow) -> AttemptRow {
    let has_failed = task.state == TaskState::Failed;
    AttemptRow {
        launch: task.launch.clone(),
        try_number: 1,
        task: task.task.clone(),
        item: None,
        attempt: 1,
        is_retry: false,
        is_work_done: !has_failed,
        pool: task.pool.clone(),
        slots: 1,
        pool_slots: Some(8),
        worker: Some("worker1".into()),
        state: if has_failed { AttemptState::Failed } else { AttemptState::Succeeded },
        deferred_at: None,
        ready_at: task.ready_at,
        started_at: task.started_at,
        finished_at: task.finished_at,
        wait_reason: WaitReason::Worker,
        exit_code: Some(has_failed.into()),
        usage: None,
        reason: None,
        output: None,
        output_tail: None,
        log_bytes: None,
        log_role: None,
        generation: 0,
        marked_by: None,
    }
}
