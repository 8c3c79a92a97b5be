//! Failed and missed launches that nobody has repeated successfully or acknowledged.

use minicbor::{Decode, Encode};

use crate::{LaunchName, Reason, Timestamp, keywords};

keywords! {
    #[derive(Encode, Decode)]
    pub enum FailureOutcome {
        /// The run ended as `failed` or `unknown`.
        #[n(0)]
        Failed,
        /// A user cancelled the run of a scheduled time.
        #[n(1)]
        Cancelled,
        /// The time was skipped, or its run was dropped or replaced.
        #[n(2)]
        Missed,
        /// A limit has merged several failures, so launches between them may have succeeded.
        #[n(3)]
        Merged,
    }
}

/// Consecutive scheduled times of one job with the same outcome, or one triggered run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FailureRow {
    /// The first launch.
    pub launch: LaunchName,
    pub last_scheduled_at: Timestamp,
    /// `None` if a part of a long range has been resolved.
    pub time_count: Option<u64>,
    pub outcome: FailureOutcome,
    /// Whether the row is one run, which is named `launch`.
    pub is_single_run: bool,
    /// The reason for the latest failure, and its time.
    pub reason: Option<Reason>,
    pub failed_at: Timestamp,
}

impl FailureRow {
    /// Sufficient for a few sentences and a link.
    pub const MAX_NOTE_BYTES: usize = 1_000;

    /// Returns the command that repeats the launches, or `None` for merged triggered runs.
    pub fn format_command(&self) -> Option<String> {
        let Self { launch, last_scheduled_at: last, .. } = self;
        if self.is_single_run {
            return Some(format!("stagger rerun {launch}"));
        }
        let (job, first) = (&launch.job, launch.scheduled_at);
        (launch.is_scheduled_or_backfill())
            .then(|| format!("stagger backfill {job} --from {first} --to {last} --missing"))
    }
}
