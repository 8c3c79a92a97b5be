//! The row of a backfill, which history and the API share.

use std::sync::Arc;

use jiff::civil::Date;

use crate::{JobName, Timestamp, keywords};

keywords! {
    pub enum BackfillState {
        Running,
        /// A pause of the job blocks the pending times.
        Paused,
        /// The backfill was cancelled, and still has open runs.
        Cancelling,
        /// Only runs that wait for a verdict remain.
        Unknown,
        Succeeded,
        Failed,
        Cancelled,
    }
}

/// The range and the start are `None` for a backfill that version 0.1.0 started. The counts are of first tries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BackfillRow {
    pub number: u64,
    pub job: JobName,
    pub state: BackfillState,
    pub first_date: Option<Date>,
    pub last_date: Option<Date>,
    pub first_scheduled_at: Option<Timestamp>,
    pub last_scheduled_at: Option<Timestamp>,
    /// The parameters that the request set, as a JSON object.
    pub params: Option<String>,
    /// The tasks that the request named, joined by `, `.
    pub tasks: Option<String>,
    /// The backfill whose `downstream` started this one.
    pub upstream_backfill: Option<u64>,
    pub parallelism: u32,
    pub started_by: Option<Arc<str>>,
    pub cancelled_by: Option<Arc<str>>,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
    pub total_count: u32,
    pub pending_count: u32,
    /// Includes `unknown_count`.
    pub open_count: u32,
    pub unknown_count: u32,
    pub succeeded_count: u32,
    pub failed_count: u32,
    pub cancelled_count: u32,
}
