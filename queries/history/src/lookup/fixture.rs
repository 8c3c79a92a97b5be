//! Generates a seeded history whose rows are divided among files, unflushed events and open rows.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use stagger_model::work::ResourceUsage;
use stagger_model::{
    AttemptRow, AttemptState, DataInterval, FlushPoint, HistoryEvent, HistoryStore, JobName,
    JobRow, Launch, LaunchCause, LaunchName, LaunchRow, LaunchSuffix, OpenRowSource, Placement,
    PoolRow, PublishStatus, RetentionPolicy, RunRow, RunState, SkipReason, SkippedLaunchRange,
    TaskRow, TaskState, Timestamp, WaitReason,
};
use tempfile::TempDir;

use crate::{ArrowHistory, QuerySnapshot, RepairCallback};

pub const MINUTE: Duration = Duration::from_secs(60);
/// `a.x-y` sorts after `a.x` as a job name, but `a.x-y@TIME` sorts before `a.x@TIME` as a launch name.
const JOBS: [&str; 5] = ["a.x", "a.x-y", "b.load", "b.report", "cleanup"];

#[derive(Clone, Default)]
pub struct HistoryRows {
    pub launches: Vec<LaunchRow>,
    pub runs: Vec<RunRow>,
    pub tasks: Vec<TaskRow>,
    pub attempts: Vec<AttemptRow>,
}

pub struct HistoryFixture {
    pub directory: TempDir,
    pub history: ArrowHistory,
    /// All generated rows: flushed, unflushed and open.
    pub rows: HistoryRows,
    open_rows: Arc<HistoryRows>,
}

impl HistoryFixture {
    /// Writes one file for each element of `launches_per_file`, and adds unflushed and open rows.
    pub fn generate_history(rng: &mut Rng, launches_per_file: &[usize]) -> Self {
        let directory = TempDir::new().unwrap();
        let history = ArrowHistory::new(directory.path().into(), RetentionPolicy::UNLIMITED);
        let (mut rows, mut launch_number) = (HistoryRows::default(), 0);
        let mut generate_rows = |launch_count| {
            let mut new_rows = HistoryRows::default();
            for _ in 0..launch_count {
                launch_number += 1;
                new_rows.add_launch(rng, launch_number);
            }
            rows.append_rows(new_rows.clone());
            new_rows
        };
        for (flush_point, &launch_count) in (1..).map(FlushPoint).zip(launches_per_file) {
            history.record_events(&generate_rows(launch_count).into_events()).unwrap();
            history.start_flush(flush_point, None);
            history.wait_for_manifest(flush_point).unwrap();
        }
        history.record_events(&generate_rows(20).into_events()).unwrap();
        let open_rows = generate_rows(20).into();
        Self { directory, history, rows, open_rows }
    }

    pub fn create_snapshot(&self) -> QuerySnapshot {
        self.create_snapshot_with_repair(Box::new(|_| Box::pin(async { false })))
    }

    pub fn create_snapshot_with_repair(&self, repair: RepairCallback) -> QuerySnapshot {
        self.history.create_snapshot(self.open_rows.clone(), repair)
    }
}

pub fn choose_item<T: Clone>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())].clone()
}

pub fn choose_option<T>(rng: &mut Rng, value: T) -> Option<T> {
    rng.bool().then_some(value)
}

impl HistoryRows {
    fn add_launch(&mut self, rng: &mut Rng, number: u64) {
        let job_index = number as usize % JOBS.len();
        let scheduled_at = Timestamp::from_seconds(1_800_000_000)
            + MINUTE * 10 * (number as u32 / JOBS.len() as u32);
        let suffix =
            (rng.u8(..5) == 0).then_some(LaunchSuffix { number, cause: LaunchCause::Backfill });
        let name = LaunchName { job: JOBS[job_index].parse().unwrap(), scheduled_at, suffix };
        let (cause, placement) =
            (choose_item(rng, LaunchCause::ALL), choose_item(rng, Placement::ALL));
        if rng.u8(..10) == 0 {
            let (job, reason) = (name.job, choose_item(rng, SkipReason::ALL));
            let (first, last, planned_at) = (scheduled_at, scheduled_at + MINUTE, scheduled_at);
            let skip = SkippedLaunchRange {
                job,
                cause,
                reason,
                placement,
                first,
                last,
                skipped_count: 2,
                planned_at,
            };
            return self.launches.push(LaunchRow::Skipped(skip));
        }
        let launched_at = scheduled_at + Duration::from_secs(rng.u64(..100));
        let launch =
            Launch { name: name.clone(), cause, placement, planned_at: scheduled_at, launched_at };
        self.launches.push(LaunchRow::Launched(launch, PublishStatus::Pending));
        for try_number in 1..=rng.u32(1..=2) {
            // Different runs often have equal `queued_at` values, and the time ranges of batches overlap.
            let queued_at = scheduled_at + MINUTE * 600 * (try_number - 1);
            self.add_run_try(rng, &name, try_number, queued_at);
        }
    }

    fn add_run_try(
        &mut self,
        rng: &mut Rng,
        launch: &LaunchName,
        try_number: u32,
        queued_at: Timestamp,
    ) {
        let interval = DataInterval {
            start: launch.scheduled_at - MINUTE,
            utc_offset_seconds: rng.i32(-12..=14) * 3_600,
        };
        let (started_at, finished_at) =
            (queued_at + MINUTE / 2, queued_at + MINUTE * rng.u32(1..20));
        self.runs.push(RunRow {
            launch: launch.clone(),
            try_number,
            state: choose_item(rng, RunState::ALL),
            interval_start: interval.start,
            date: interval.get_start_date(),
            params: choose_option(rng, ("region".to_owned(), "\"eu\"".to_owned()))
                .into_iter()
                .collect(),
            message: choose_option(rng, "message".into()),
            queued_at,
            started_at: choose_option(rng, started_at),
            finished_at: choose_option(rng, finished_at),
            reason: choose_option(rng, stagger_model::Reason::Text("run reason".into())),
        });
        for (position, task) in [(1, "load"), (0, "read")] {
            let pool = choose_option(rng, "db".parse().unwrap());
            self.tasks.push(TaskRow {
                launch: launch.clone(),
                try_number,
                task: task.parse().unwrap(),
                position,
                first_try: rng.u32(1..=try_number),
                needs: ["a", "b"][..rng.usize(..=2)]
                    .iter()
                    .map(|name| name.parse().unwrap())
                    .collect(),
                state: choose_item(rng, TaskState::ALL),
                pool: pool.clone(),
                items: choose_option(rng, 3),
                items_succeeded: choose_option(rng, 2),
                items_failed: Some(1),
                items_skipped: None,
                allow_failure: position == 0,
                first_generation: position % 2,
                marked_by: (position == 1).then(|| "operator".into()),
                expected: choose_option(rng, Duration::from_millis(1_100)),
                ready_at: choose_option(rng, queued_at),
                started_at: choose_option(rng, started_at),
                finished_at: choose_option(rng, finished_at),
                reason: choose_option(rng, "task reason".into()),
            });
            let usage = ResourceUsage {
                cpu: Duration::from_micros(rng.u64(..1 << 36)),
                peak_memory_bytes: 1 << 33,
            };
            let item_index = rng.u32(..2);
            self.attempts.push(AttemptRow {
                launch: launch.clone(),
                try_number,
                task: task.parse().unwrap(),
                item: choose_option(rng, (item_index, format!("item{item_index}"))),
                attempt: try_number,
                is_retry: rng.bool(),
                is_work_done: rng.bool(),
                pool,
                slots: rng.u32(1..4),
                pool_slots: choose_option(rng, 8),
                worker: choose_option(rng, "worker".into()),
                state: choose_item(rng, AttemptState::ALL),
                deferred_at: choose_option(rng, queued_at - MINUTE),
                ready_at: Some(queued_at),
                started_at: choose_option(rng, started_at),
                finished_at: Some(finished_at),
                wait_reason: choose_item(rng, WaitReason::ALL),
                exit_code: choose_option(rng, -1),
                usage: choose_option(rng, usage),
                reason: choose_option(rng, "attempt reason".into()),
                output: choose_option(rng, "rows=1\n".parse().unwrap()),
                output_tail: choose_option(rng, "tail".into()),
                log_bytes: choose_option(rng, 4),
                log_role: Some(stagger_model::Role::Operate),
                generation: 0,
                marked_by: None,
            });
        }
    }

    fn append_rows(&mut self, other: Self) {
        self.launches.extend(other.launches);
        self.runs.extend(other.runs);
        self.tasks.extend(other.tasks);
        self.attempts.extend(other.attempts);
    }

    fn into_events(self) -> Vec<HistoryEvent> {
        let mut events: Vec<_> = self.launches.into_iter().map(HistoryEvent::Launch).collect();
        events.extend(self.runs.into_iter().map(|row| HistoryEvent::Run(row.into())));
        events.extend(self.tasks.into_iter().map(|row| HistoryEvent::Task(row.into())));
        events.extend(self.attempts.into_iter().map(|row| HistoryEvent::Attempt(row.into())));
        events
    }
}

impl OpenRowSource for HistoryRows {
    fn iter_jobs<'a>(&'a self, _: Option<&'a JobName>) -> Box<dyn Iterator<Item = JobRow> + 'a> {
        Box::new(std::iter::empty())
    }

    fn iter_launches(&self) -> Box<dyn Iterator<Item = LaunchRow> + '_> {
        Box::new(self.launches.iter().cloned())
    }

    fn iter_runs<'a>(&'a self, _: Option<&'a JobName>) -> Box<dyn Iterator<Item = RunRow> + 'a> {
        Box::new(self.runs.iter().cloned())
    }

    fn iter_tasks<'a>(&'a self, _: Option<&'a JobName>) -> Box<dyn Iterator<Item = TaskRow> + 'a> {
        Box::new(self.tasks.iter().cloned())
    }

    fn iter_attempts<'a>(
        &'a self,
        _: Option<&'a JobName>,
    ) -> Box<dyn Iterator<Item = AttemptRow> + 'a> {
        Box::new(self.attempts.iter().cloned())
    }

    fn iter_pools(&self) -> Box<dyn Iterator<Item = PoolRow> + '_> {
        Box::new(std::iter::empty())
    }
}
