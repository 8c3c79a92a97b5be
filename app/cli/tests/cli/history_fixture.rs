//! Builds a synthetic history and starts a server on it.

use std::collections::BTreeMap;
use std::time::Duration;

use stagger_harness::{DaemonProcess, HistoryBuilder, TestEnvironment};
use stagger_model::{
    AttemptRow, AttemptState, HistoryEvent, Launch, LaunchCause, LaunchName, LaunchRow,
    LaunchSuffix, Placement, PublishStatus, Timestamp, WaitReason,
};

/// A synthetic history. Each `second` parameter is an offset from `start`, which is midnight UTC on a past day.
pub struct HistoryFixture {
    start: Timestamp,
    /// Events, keyed by the index of the 20-minute flush interval in which they are finalized.
    events: BTreeMap<u64, Vec<HistoryEvent>>,
}

const FLUSH_INTERVAL_SECONDS: u64 = 1_200;

impl HistoryFixture {
    pub fn from_days_ago(days: i64) -> Self {
        let days_since_epoch = stagger_harness::get_current_time().as_seconds() / 86_400;
        Self {
            start: Timestamp::from_seconds((days_since_epoch - days) * 86_400),
            events: BTreeMap::new(),
        }
    }

    pub fn get_timestamp(&self, second: u64) -> Timestamp {
        self.start + Duration::from_secs(second)
    }

    pub fn add_event(&mut self, second: u64, event: HistoryEvent) {
        self.events.entry(second / FLUSH_INTERVAL_SECONDS).or_default().push(event);
    }

    pub fn add_launch(&mut self, job: &str, second: u64, cause: LaunchCause, placement: Placement) {
        let (at, number) = (self.get_timestamp(second), second);
        let suffix = (cause == LaunchCause::Trigger).then_some(LaunchSuffix { number, cause });
        let name = LaunchName { job: job.parse().unwrap(), scheduled_at: at, suffix };
        let launch = Launch {
            name,
            cause,
            placement,
            planned_at: at,
            launched_at: at + Duration::from_millis(2),
        };
        self.add_event(
            second,
            HistoryEvent::Launch(LaunchRow::Launched(
                launch,
                PublishStatus::Stored { sequence: second, at },
            )),
        );
    }

    /// Adds a successful attempt that spans `seconds` in a pool of 10 slots. `modify_row` can override these defaults.
    pub fn add_attempt(
        &mut self,
        job: &str,
        pool: &str,
        seconds: std::ops::Range<u64>,
        modify_row: impl FnOnce(&mut AttemptRow),
    ) {
        let (start, end) = (self.get_timestamp(seconds.start), self.get_timestamp(seconds.end));
        let mut row = AttemptRow {
            launch: LaunchName::from_schedule(job.parse().unwrap(), start),
            try_number: 1,
            task: "main".parse().unwrap(),
            item: None,
            attempt: 1,
            is_retry: false,
            is_work_done: true,
            pool: Some(pool.parse().unwrap()),
            slots: 1,
            pool_slots: Some(10),
            worker: Some("one".into()),
            state: AttemptState::Succeeded,
            deferred_at: None,
            ready_at: Some(start),
            started_at: Some(start),
            finished_at: Some(end),
            wait_reason: WaitReason::Worker,
            exit_code: Some(0),
            usage: None,
            reason: None,
            output: None,
            output_tail: None,
            log_bytes: None,
            log_role: None,
            generation: 0,
            marked_by: None,
        };
        modify_row(&mut row);
        self.add_event(seconds.end, HistoryEvent::Attempt(row.into()));
    }

    pub fn write_history(&self, environment: &TestEnvironment) {
        let builder = HistoryBuilder::new(&environment.get_path("up"));
        self.events.iter().for_each(|(interval_index, events)| {
            builder.write_events(
                self.get_timestamp((interval_index + 1) * FLUSH_INTERVAL_SECONDS),
                events,
            )
        });
        builder.initialize_cluster(environment.get_server_address(1));
    }

    pub fn start_server(&self, yaml: &str) -> (TestEnvironment, DaemonProcess) {
        let environment = crate::create_environment();
        self.write_history(&environment);
        environment.write_file("jobs/jobs.yaml", yaml);
        let server = environment.start_up_daemon(environment.build_up_command());
        (environment, server)
    }
}
