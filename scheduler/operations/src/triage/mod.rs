//! Follows the waits of open runs: upstream to a root cause, and downstream to the runs that are blocked.

mod causes;
mod impact;
mod task_outcomes;
mod waits;

pub use causes::{Cause, CauseTracer, describe_pool_pause, describe_run_state};
pub use impact::{Impact, ImpactRow, ImpactSource, TeamImpact, compute_impact};
pub use task_outcomes::{TaskOutcome, list_unsuccessful_tasks};
