//! Spreads a large rerun or cancel over several log entries, so that it does not delay other teams' launches and leases.
//!
//! The first entry opens every run of a rerun, and sets the `cancel_reason` of every cancelled run. Later entries create or
//! close the runs' attempts, which costs about 10 µs for each task.

use imbl::OrdSet;
use stagger_model::work::RunId;
use stagger_model::{Reason, Team};

use super::Engine;
use crate::runs::OpenRun;

/// An entry starts or cancels no further run once it has processed this many tasks, which takes about 50 ms.
pub(super) const MAX_TASKS_PER_ENTRY: usize = 5_000;
/// Cancelling a task emits a task row and an attempt row.
const MAX_EVENTS_PER_ENTRY: usize = 2 * MAX_TASKS_PER_ENTRY;

impl Engine {
    /// Starts the graphs of `runs`, which are not in the store, in order.
    pub(super) fn start_reruns(&mut self, runs: Vec<OpenRun>) {
        let mut task_count = 0;
        for mut run in runs {
            if task_count < MAX_TASKS_PER_ENTRY || self.is_format_1_replay {
                task_count += run.tasks.len();
                self.start_graph(&mut run);
                self.update_run_state(run);
            } else {
                self.defer_run(Team::from_job(&run.launch.job), run.id);
                self.runs.insert_run(run);
            }
        }
    }

    /// Calls [`Self::stop_run`] in this entry or in a later one. In both cases, the run starts no further attempt.
    pub(super) fn stop_or_defer_run(&mut self, id: RunId, reason: &Reason) {
        if self.events.len() < MAX_EVENTS_PER_ENTRY || self.is_format_1_replay {
            self.stop_run(id, reason);
        } else if let Some(run) = self.runs.set_cancel_reason(id, reason) {
            let team = Team::from_job(&run.launch.job);
            self.defer_run(team, id);
        }
    }

    fn defer_run(&mut self, team: Team, id: RunId) {
        if self.deferred_runs.is_empty() {
            self.request_next_entry();
        }
        self.deferred_runs.insert((team, id));
    }

    /// Returns whether run `id` is cancelled, but still has attempts in the queues.
    pub(super) fn is_cancel_deferred(&self, id: RunId) -> bool {
        !self.deferred_runs.is_empty()
            && self.runs.get_run(id).is_some_and(|run| {
                run.cancel_reason.is_some()
                    && self.deferred_runs.contains(&(Team::from_job(&run.launch.job), id))
            })
    }

    /// Processes the oldest deferred run of each team in rotation.
    pub(super) fn process_deferred_runs(&mut self) {
        let mut task_count = 0;
        while !self.deferred_runs.is_empty() {
            if task_count >= MAX_TASKS_PER_ENTRY {
                return self.request_next_entry();
            }
            for key in list_first_run_of_each_team(&self.deferred_runs) {
                self.deferred_runs.remove(&key);
                task_count += self.process_deferred_run(key.1).unwrap_or(1);
            }
        }
    }

    /// Returns the task count of run `id`, or `None` if the run has closed.
    fn process_deferred_run(&mut self, id: RunId) -> Option<usize> {
        let run = self.runs.get_run(id)?;
        let task_count = run.tasks.len();
        if let Some(reason) = run.cancel_reason.clone() {
            self.stop_run(id, &reason);
        } else if !run.is_restored {
            let mut run = self.runs.remove_run(id)?;
            self.start_graph(&mut run);
            self.update_run_state(run);
        }
        Some(task_count)
    }
}

fn list_first_run_of_each_team(runs: &OrdSet<(Team, RunId)>) -> Vec<(Team, RunId)> {
    let find_next_team =
        |(team, _): &&(Team, RunId)| runs.range((team.clone(), RunId(u64::MAX))..).next();
    std::iter::successors(runs.get_min(), find_next_team).cloned().collect()
}
