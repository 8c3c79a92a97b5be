//! Defines the size and count limits of operations. An operation that exceeds a limit is rejected.

/// A rerun or a backfill is written as a single Raft log entry, so this limit is higher than `MAX_ENTRY_BYTES`.
pub const MAX_CHANGE_BYTES: usize = 8 * 1024 * 1024;
/// All runs of a rerun are reopened in one log entry, so that no run starts before its upstream runs are reopened.
pub const MAX_RERUN_RUNS: usize = 10_000;
/// The planner reads the history of every task of those runs into memory. More would also exceed the memory for open runs.
pub const MAX_RERUN_TASKS: usize = 200_000;
/// Each rerun item of an active task gets its attempt in the entry that commits the rerun, which takes about 10 µs.
pub const MAX_RERUN_ITEMS: usize = 1_000;
/// Each downstream job gets a backfill, and one team may have 500 with pending times.
pub const MAX_DOWNSTREAM_JOBS: usize = 400;
/// This limit allows 416 days of an hourly schedule. All scheduled times of a backfill are written in one Raft log entry.
pub const MAX_BACKFILL_TIMES: usize = 10_000;
/// Bounds the open runs that one backfill adds to the replicated state.
pub const MAX_PARALLEL_RUNS: u32 = 1_000;
/// The note is copied into the audit row of each changed job.
pub const MAX_NOTE_BYTES: usize = 256;
/// The source is stored with each job definition. This limit fits the path of a repository.
pub const MAX_SOURCE_BYTES: usize = 256;
/// Parameters are stored in the Raft log and passed to tasks as environment variables.
pub const MAX_PARAMS_BYTES: usize = 32 * 1024;
