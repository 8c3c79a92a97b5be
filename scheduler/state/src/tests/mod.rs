//! Scenarios that drive a [`LeaderProposer`](crate::LeaderProposer) and its replica, with a manual clock and no I/O.

mod backfill;
mod blobs;
mod changes;
mod clock;
mod deadlines;
mod dispatch;
mod edits;
mod epoch;
mod isolation;
mod launch;
mod notifications;
mod outbox;
mod reasons;
mod same_worker;
pub(crate) mod scenario;
