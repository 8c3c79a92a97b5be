//! Tells the engine when the worker of a `same_worker` run disconnects, returns, or is lost.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stagger_engine::{Engine, EngineCommand, WorkerPresence};

/// Long enough for a worker's machine to reboot.
const RUN_WORKER_TIMEOUT: Duration = Duration::from_mins(10);

/// The leader's uptime since which each such worker has been disconnected. A new leader restarts the timeouts.
#[derive(Default)]
pub(super) struct RunWorkerMonitor(BTreeMap<Arc<str>, Duration>);

impl RunWorkerMonitor {
    /// Time before `timers_reset_at` does not count, because the leader may not have received heartbeats.
    pub fn list_commands(
        &mut self,
        engine: &Engine,
        is_connected: impl Fn(&Arc<str>) -> bool,
        timers_reset_at: Duration,
        now: Duration,
    ) -> Vec<EngineCommand> {
        let (previous_times, mut commands) = (std::mem::take(&mut self.0), Vec::new());
        for (worker, recorded_presences) in engine.list_run_workers() {
            let presence = if is_connected(worker) {
                recorded_presences.contains(&false).then_some(WorkerPresence::Connected)
            } else {
                let since = previous_times.get(worker).map_or(now, |&at| at.max(timers_reset_at));
                self.0.insert(worker.clone(), since);
                if now >= since + RUN_WORKER_TIMEOUT {
                    Some(WorkerPresence::Lost(RUN_WORKER_TIMEOUT))
                } else {
                    recorded_presences.contains(&true).then_some(WorkerPresence::Disconnected)
                }
            };
            commands.extend(
                presence.map(|presence| EngineCommand::UpdateRunWorker(worker.clone(), presence)),
            );
        }
        commands
    }
}
