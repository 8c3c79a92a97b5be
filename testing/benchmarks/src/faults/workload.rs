//! Jobs that are due every second, so that the expected launches are known without querying Stagger.

use stagger_harness::{TestCluster, get_current_time};
use stagger_model::{LaunchName, Timestamp};

use crate::format_job_file;

/// The first command of every task. It appends the launch name and attempt number to the file `starts`.
const RECORD_START: &str = "echo $STAGGER_LAUNCH $STAGGER_ATTEMPT >> starts";
/// The last command of every task. It appends the launch name to the file `done`.
const RECORD_COMPLETION: &str = "echo $STAGGER_LAUNCH >> done";

/// The team of the jobs that have no task.
pub const PUBLISH_ONLY_TEAM: &str = "tick";
/// The team of the jobs that must run exactly once and have no `check_done`.
const UNCHECKED_TEAM: &str = "unchecked";
/// The team of the jobs that have `check_done` and run in a separate process group.
const CHECKED_TEAM: &str = "checked";
/// The team of the jobs that have `check_done` and continue in a separate session after the command exits.
const BACKGROUND_TEAM: &str = "background";
/// The team of the jobs that have `check_done` and whose first attempt times out. That attempt completes unless it is killed.
const TIMED_OUT_TEAM: &str = "timed";
/// The team of the jobs whose attempts may repeat but must not overlap. Each attempt runs for longer than a lease,
/// in a separate session, and ignores SIGTERM.
pub const IDEMPOTENT_TEAM: &str = "idempotent";

pub type JobCounts = &'static [(&'static str, usize)];

pub const JOB_COUNTS_BY_TEAM: JobCounts = &[
    (UNCHECKED_TEAM, 4),
    (CHECKED_TEAM, 2),
    (BACKGROUND_TEAM, 2),
    (TIMED_OUT_TEAM, 1),
    (IDEMPOTENT_TEAM, 1),
];

/// The jobs that version 0.1.0 runs correctly. It does not stop a process that has left its process group.
pub const RELEASED_JOB_COUNTS: JobCounts = &[(UNCHECKED_TEAM, 20), (CHECKED_TEAM, 20)];

/// A pool without a retry budget or breaker, so that every timed-out attempt is retried.
const RETRY_POOL: &str = "pools: { retries: { slots: 100, retry_budget: none, breaker: off } }\n";

pub struct FaultWorkload {
    publish_only_count: usize,
    job_counts: JobCounts,
    edit_count: u32,
    pub start: Timestamp,
}

impl FaultWorkload {
    pub fn apply_jobs(
        cluster: &TestCluster,
        publish_only_count: usize,
        job_counts: JobCounts,
    ) -> Self {
        cluster.write_file("locks/.keep", "");
        let mut workload =
            Self { publish_only_count, job_counts, edit_count: 0, start: Timestamp::default() };
        workload.edit_jobs(cluster);
        Self { start: get_current_time(), ..workload }
    }

    /// Changes every job's schedule to an equivalent cron expression, so the scheduled times are unchanged.
    pub fn edit_jobs(&mut self, cluster: &TestCluster) {
        self.edit_count += 1;
        let schedule = ["* * * * * *", "0-59 * * * * *"][self.edit_count as usize % 2];
        let common_keys = format!("schedule: '{schedule}', overlap: allow, max_backlog: 10000");
        let check_done_key = "check_done: 'grep -qFx $STAGGER_LAUNCH done'";
        let format_task_keys = |kind| match kind {
            UNCHECKED_TEAM => format!("run: '{RECORD_START}; sleep 0.3; {RECORD_COMPLETION}'"),
            CHECKED_TEAM => {
                format!(
                    r#"run: '{RECORD_START}; timeout 1h sh -c "sleep 0.3; {RECORD_COMPLETION}"', {check_done_key}"#
                )
            }
            BACKGROUND_TEAM => {
                format!(
                    r#"run: '{RECORD_START}; setsid sh -c "sleep 0.3; {RECORD_COMPLETION}" &', {check_done_key}"#
                )
            }
            TIMED_OUT_TEAM => format!(
                r#"run: '{RECORD_START}; timeout 1h sh -c "test $STAGGER_ATTEMPT != 1 || sleep 6; {RECORD_COMPLETION}"', {check_done_key}, timeout: 3s, retries: 1, backoff: 0s, pool: retries"#
            ),
            _ => format!(
                r#"run: '{RECORD_START}; (trap "" TERM; exec setsid flock -n -E 99 locks/$STAGGER_LAUNCH sleep 5); test $? != 99 || echo $STAGGER_LAUNCH >> overlaps; {RECORD_COMPLETION}', idempotent: true"#
            ),
        };
        let tasks = self.job_counts.iter().map(|&(kind, count)| {
            format_job_file(
                &format!("{kind}.job"),
                count,
                &format!("{common_keys}, {}", format_task_keys(kind)),
            )
        });
        let publish_only_jobs = format_job_file(
            &format!("{PUBLISH_ONLY_TEAM}.job"),
            self.publish_only_count,
            &common_keys,
        );
        cluster.apply_yaml(&[RETRY_POOL, &publish_only_jobs, &tasks.collect::<String>()].concat());
    }

    pub fn list_due_launches(&self, end: Timestamp) -> impl Iterator<Item = LaunchName> {
        let kinds =
            self.job_counts.iter().copied().chain([(PUBLISH_ONLY_TEAM, self.publish_only_count)]);
        let jobs = kinds
            .flat_map(|(kind, count)| (0..count).map(move |number| format!("{kind}.job{number}")));
        jobs.flat_map(move |job| {
            let first = LaunchName::from_schedule(job.parse().unwrap(), end);
            let times =
                (self.start.as_seconds() + 1..=end.as_seconds()).map(Timestamp::from_seconds);
            times.map(move |scheduled_at| LaunchName { scheduled_at, ..first.clone() })
        })
    }
}
