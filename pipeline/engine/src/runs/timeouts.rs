//! The monotonic times at which a run's `run_timeout` and the timeouts of its `after` dependencies expire.
//!
//! The run store indexes these times. Unlike an engine timer, an index entry is removed when its run closes.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{Reason, RunDependency, UpstreamDependency};

use super::run::OpenRun;
use super::task_progress::TaskPhase;
use super::upstream::UpstreamOutcomes;
use crate::entry_time::LogEntryTime;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct RunTimeouts {
    #[n(0)]
    pub run_expires_at: Option<Duration>,
    /// No timeout of `after` expires before this time.
    #[n(1)]
    pub upstream_expires_at: Option<Duration>,
    /// The reason for the run's failure, once its `run_timeout` has expired.
    #[n(2)]
    pub failure_reason: Option<Reason>,
}

impl OpenRun {
    /// Makes the `run_timeout` count from `now`.
    pub fn restart_timeout(&mut self, now: LogEntryTime) {
        if let Some(timeout) = self.pipeline.get_run_timeout() {
            self.timeouts.get_or_insert_default().run_expires_at =
                Some(now.monotonic.saturating_add(timeout));
        }
    }

    /// Returns `None` for a restored run, whose timeouts wait for its verdict.
    pub fn get_next_timeout(&self) -> Option<Duration> {
        let timeouts = self.timeouts.as_ref().filter(|_| !self.is_restored)?;
        timeouts.run_expires_at.into_iter().chain(timeouts.upstream_expires_at).min()
    }

    /// Lists the dependencies that have a timeout, each with its expiry time, if `task` is waiting for its `after`.
    pub fn list_upstream_timeouts(
        &self,
        task: u32,
    ) -> impl Iterator<Item = (&UpstreamDependency, Duration)> {
        let upstreams = self.get_task(task).after.iter().filter_map(RunDependency::as_upstream);
        upstreams.filter_map(move |upstream| match self.get_progress(task).phase {
            TaskPhase::AwaitingUpstream(since) => {
                Some((upstream, since.saturating_add(upstream.timeout?)))
            }
            _ => None,
        })
    }

    /// Schedules the next timeout of `task`. That includes a satisfied dependency, which an upstream rerun can revoke.
    pub fn schedule_upstream_timeout(
        &mut self,
        task: u32,
        outcomes: &UpstreamOutcomes,
        now: LogEntryTime,
    ) {
        let timeouts = self.list_upstream_timeouts(task).filter(|&(upstream, expires_at)| {
            expires_at > now.monotonic || outcomes.find_unmet_upstream(self, upstream).is_some()
        });
        if let Some(expires_at) = timeouts.map(|(_, expires_at)| expires_at).min() {
            let next_time = &mut self.timeouts.get_or_insert_default().upstream_expires_at;
            *next_time = Some(next_time.map_or(expires_at, |time| time.min(expires_at)));
        }
    }
}
