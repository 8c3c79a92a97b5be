//! Waits for all runs, and compares the stream and the tasks' files with the expected launches.

use std::collections::HashSet;
use std::fmt;

use stagger_harness::{get_current_time, wait_until};
use stagger_model::LaunchName;

use super::workload::{IDEMPOTENT_TEAM, PUBLISH_ONLY_TEAM};
use super::{FaultKind, FaultScenario};
use crate::SetComparison;

pub struct FaultReport {
    pub faults: usize,
    /// The stream's launches, compared with all expected launches except those recorded as `unconfirmed`.
    pub stream: SetComparison<LaunchName>,
    /// The number of launches missing from the stream that Stagger recorded as unconfirmed after NATS's data was deleted.
    pub unconfirmed_count: usize,
    /// The number of launches that NATS stored before their scheduled or planned time, by its own clock.
    pub early_count: usize,
    pub starts: SetComparison<String>,
    /// Task completions, compared with every launch that has a task. Only idempotent tasks may complete more than once.
    pub completions: SetComparison<LaunchName>,
    /// The number of runs that ended in state `unknown` and were resolved from the file `done`.
    pub resolved_count: usize,
    /// The number of attempts that started while an earlier attempt of the same launch was still running.
    pub overlap_count: usize,
}

impl FaultScenario {
    pub(super) fn verify_outcome(mut self, faults: &[FaultKind]) -> FaultReport {
        self.assert_equal_digests();
        let (cluster, end) = (&self.cluster, get_current_time());
        wait_until("all due jobs to launch", || {
            cluster.count_rows(&format!("jobs WHERE next_at <= '{end}'")) == 0
        });
        cluster.build_command("pause --all").assert_success();
        let resolved_count = self.resolve_unknown_runs();
        let backfilled_times = self.operations.complete_backfills(cluster);
        wait_until("an empty outbox", || {
            cluster.read_metric(cluster.find_leader(), "stagger_unpublished_launches") == Some(0)
        });

        let parse_launch_names =
            |lines: Vec<String>| lines.into_iter().map(|line| line.parse::<LaunchName>().unwrap());
        let launches = self.subscriber.read_launches();
        // The time in a launch's name is compared too, so that a wrong `planned_at` cannot hide an early launch.
        let early_count = launches
            .iter()
            .filter(|launch| launch.stored_at < launch.planned_at.max(launch.name.scheduled_at))
            .count();
        let stored = launches.iter().map(|stored| stored.name.clone());
        let mut stream = SetComparison::new(stored, self.workload.list_due_launches(end));
        let missing_count = stream.missing.len();
        if faults.contains(&FaultKind::WipeNats) {
            for launch in parse_launch_names(cluster.query_rows(
                "SELECT launch FROM launches WHERE reason = 'unconfirmed' AND sequence IS NULL",
            )) {
                stream.missing.remove(&launch);
            }
        }

        let scheduled_launches = self
            .workload
            .list_due_launches(end)
            .filter(|launch| launch.job.get_team() != PUBLISH_ONLY_TEAM);
        let mut completions = SetComparison::new(
            parse_launch_names(cluster.read_lines("done")),
            scheduled_launches.chain(backfilled_times),
        );
        completions.duplicated.retain(|launch| launch.job.get_team() != IDEMPOTENT_TEAM);
        let report = FaultReport {
            faults: faults.len(),
            unconfirmed_count: missing_count - stream.missing.len(),
            stream,
            early_count,
            starts: SetComparison::new(cluster.read_lines("starts"), []),
            completions,
            resolved_count,
            overlap_count: cluster.read_lines("overlaps").len(),
        };
        // Assert before the cluster is dropped, so that a failure retains its logs.
        assert!(
            report.passes_verification(),
            "the fault scenario found duplicate, early, missing or overlapping launches or attempts:\n{report}"
        );
        report
    }

    /// Resolves `unknown` runs as an operator would, and returns their count.
    fn resolve_unknown_runs(&self) -> usize {
        let cluster = &self.cluster;
        let wait_until_idle = || {
            wait_until("all queued and running runs to finish", || {
                cluster.count_rows("runs WHERE state IN ('queued', 'running')") == 0
            })
        };
        wait_until_idle();
        let unknown_launches =
            cluster.query_rows("SELECT launch FROM runs WHERE state = 'unknown'");
        let completed_launches: HashSet<_> = cluster.read_lines("done").into_iter().collect();
        for launch in &unknown_launches {
            let resolution_flag =
                if completed_launches.contains(launch) { "--succeeded" } else { "--rerun" };
            cluster.build_command(&format!("resolve {launch} {resolution_flag}")).assert_success();
        }
        wait_until_idle();
        unknown_launches.len()
    }
}

impl FaultReport {
    fn passes_verification(&self) -> bool {
        self.stream.passes_verification()
            && self.starts.passes_verification()
            && self.completions.passes_verification()
            && self.early_count == 0
            && self.overlap_count == 0
    }
}

impl fmt::Display for FaultReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            faults,
            stream,
            unconfirmed_count,
            early_count,
            starts,
            completions,
            resolved_count,
            overlap_count,
        } = self;
        write!(
            f,
            "faults: {faults}\nlaunches in the stream: {stream}\nunconfirmed after NATS data loss: {unconfirmed_count}\n\
             early launches: {early_count}\nattempts started: {starts}\ntasks completed: {completions}\nunknown runs resolved: {resolved_count}\n\
             overlapping attempts: {overlap_count}"
        )
    }
}
