use minicbor::{Decode, Encode};
use stagger_model::{Placement, RunWindow, SkipReason, Timestamp};

use crate::JobId;

/// The leader's decision on one job's due times. It contains all the data that a replica needs to apply it.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct ScheduleDecision {
    #[n(0)]
    pub(crate) job: JobId,
    #[n(1)]
    pub(crate) revision: u64,
    #[n(2)]
    pub action: ScheduleAction,
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum ScheduleAction {
    #[n(0)]
    Launch {
        #[n(0)]
        scheduled_at: Timestamp,
        #[n(1)]
        planned_at: Timestamp,
        #[n(2)]
        placement: Placement,
        #[n(3)]
        is_late: bool,
        /// The run's data interval and upstream dependencies, or `None` for a job without tasks.
        #[n(4)]
        window: Option<Box<RunWindow>>,
    },
    #[n(1)]
    Skip {
        #[n(0)]
        first: Timestamp,
        #[n(1)]
        last: Timestamp,
        #[n(2)]
        times: u64,
        #[n(3)]
        planned_at: Timestamp,
        #[n(4)]
        placement: Placement,
        #[n(5)]
        reason: SkipReason,
    },
    /// Deletes a removed job after its remaining due times have been recorded as skips.
    #[n(2)]
    DeleteJob,
}

impl ScheduleAction {
    /// Returns the action's share of a log entry's size and processing time. `task_count` is that of its job. A launch of one task
    /// without upstream dependencies has weight 1.
    pub(crate) fn compute_weight(&self, task_count: usize) -> usize {
        match self {
            Self::Launch { window: Some(window), .. } => {
                task_count.max(1) + 2 * window.upstream.len()
            }
            _ => 1,
        }
    }
}
