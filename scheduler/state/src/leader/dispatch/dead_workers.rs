//! Records the workers whose sessions expired without a drain.

use std::collections::VecDeque;
use std::time::Duration;

use super::WorkerSummary;

/// Long enough for an operator to notice. A worker that was retired without a drain then stops being reported.
const DEAD_WORKER_TTL: Duration = Duration::from_hours(1);
/// Bounds each cluster overview, which contains all records, to a few hundred KiB.
const MAX_DEAD_WORKERS: usize = 1_000;

/// Each worker's last summary and the leader's uptime when it was taken, oldest first.
#[derive(Default)]
pub(super) struct DeadWorkerRecords(VecDeque<(WorkerSummary, Duration)>);

impl DeadWorkerRecords {
    pub fn record_worker(&mut self, worker: WorkerSummary, now: Duration) {
        if self.0.len() == MAX_DEAD_WORKERS {
            self.0.pop_front();
        }
        self.0.push_back((WorkerSummary { running_count: 0, ..worker }, now));
    }

    pub fn remove_name(&mut self, name: &str) {
        self.0.retain(|(worker, _)| *worker.id.name != *name);
    }

    pub fn list_workers(&self, now: Duration) -> Vec<WorkerSummary> {
        let update_age = |(worker, recorded_at): &(WorkerSummary, Duration)| WorkerSummary {
            heartbeat_age: worker.heartbeat_age + now.saturating_sub(*recorded_at),
            ..worker.clone()
        };
        let records = self.0.iter().filter(|(_, recorded_at)| now < *recorded_at + DEAD_WORKER_TTL);
        records.map(update_age).collect()
    }
}
