use crate::{Alert, AttemptRow, AuditRow, BackfillRow, LaunchName, LaunchRow, RunRow, TaskRow};

/// A final result of applying a Raft log entry. Every replica derives the same events.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HistoryEvent {
    Launch(LaunchRow),
    Run(Box<RunRow>),
    Task(Box<TaskRow>),
    Attempt(Box<AttemptRow>),
    Backfill(Box<BackfillRow>),
    Audit(AuditRow),
    Alert(Alert),
    Pool(Box<crate::PoolEventRow>),
    /// An attempt's outcome was lost. The attempt has no row yet, because a late report may still finalize it.
    Lost(LaunchName),
}
