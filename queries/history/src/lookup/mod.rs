//! Typed history lookups, which run in the server process without SQL.

mod activity;
mod audit;
mod backfills;
#[cfg(test)]
mod fixture;
mod grid;
mod pool_events;
mod reader;
mod records;
mod replaced_tries;
mod row_scan;
mod run_pages;
mod runs;
mod selection;
#[cfg(test)]
mod tests;
mod try_attempts;
mod try_index;

pub use activity::{JobLaunchCount, JobPoolUsage, PoolMinuteUsage, PoolUsage};
pub use audit::AuditQuery;
pub use backfills::{BackfillQuery, BackfillRunRow};
pub use reader::HistoryReader;
pub use row_scan::{CountedPage, PageQuery};
pub use run_pages::RunOrder;
pub use runs::{AttemptQuery, RunQuery};
pub use try_attempts::{AttemptDetails, AttemptRole, AttemptSummary, AttemptUrgency, TryAttempts};
