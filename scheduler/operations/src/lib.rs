//! Plans the commands that operations commit to the Raft log.
//!
//! A planner is a function of the replicated state, a history snapshot, a request, a team scope and the current time. It
//! validates the request, but does not authorize it.
//!
//! The caller must read the state before it takes the history snapshot, or both at once. A plan carries revisions from the
//! state, so an operation that commits after that read makes the plan fail with a conflict. In the opposite order, an operation
//! that commits between the two reads would be absent from the history and yet be covered by the revisions.

mod apply;
mod attention;
mod attention_summary;
mod backfill;
mod edit_plan;
mod error;
mod forecast_input;
mod history_gap;
mod latest_runs;
mod limits;
mod memory_history;
mod params;
mod pause;
mod plan;
mod preview;
mod rebalance;
mod requests;
mod rerun;
mod resolve;
mod responses;
mod task_results;
mod teams;
mod triage;
mod trigger;
mod upstream_remedy;

pub use apply::{ApplyOptions, ApplyPlan, plan_apply};
pub use attention::{
    AttentionItem, AttentionKind, AttentionReason, list_attention_items,
    list_pools_with_open_breaker,
};
pub use attention_summary::summarize_attention_items;
pub use backfill::{
    describe_missing_run, plan_backfill, plan_backfill_window_edits, plan_cancel_backfills,
};
pub use edit_plan::EditPlan;
pub use error::{OperationError, OperationErrorKind, RerunExclusion};
pub use forecast_input::{DEFAULT_FORECAST_DAYS, ForecastInput};
pub use history_gap::{
    IncompleteHistoryError, RUN_TABLES, find_history_gap, get_earliest_date_start,
    list_history_gap_ranges,
};
pub use latest_runs::{LatestRun, collect_latest_runs, remove_replaced_tries, select_latest_runs};
pub use memory_history::InMemoryHistory;
pub use pause::plan_pause;
pub use plan::{OperationPlan, PlanEffect};
pub use preview::{PreviewedPool, ResumePreview, TriggerPreview, preview_resume, preview_trigger};
pub use rebalance::plan_rebalance;
pub use requests::{
    ApplyRequest, BackfillRequest, RebalanceMode, RebalanceRequest, RerunRequest, ResolveRequest,
    TriggerRequest,
};
pub use rerun::{
    MarkRequest, MarkResponse, PreviewedRun, RerunPreview, plan_mark, plan_rerun, preview_rerun,
};
pub use resolve::{explain_resolve_mismatch, list_unresolved_outcomes, plan_resolve};
pub use responses::DownstreamBackfill;
pub use responses::{
    ApplyDiff, BackfillResponse, ChangeKind, JobChange, LaunchDelay, MissingUpstream, PeakChange,
    PoolChange, RebalanceResponse, ReopenedRun, RerunResponse, TriggerResponse, UnresolvedOutcome,
    UnresolvedOutcomes,
};
pub use task_results::collect_task_results;
pub use teams::{list_grant_warnings, list_unknown_teams};
pub use triage::{
    Cause, CauseTracer, Impact, ImpactRow, ImpactSource, TaskOutcome, TeamImpact, compute_impact,
    describe_pool_pause, describe_run_state, list_unsuccessful_tasks,
};
pub use trigger::{build_trigger, plan_trigger};
pub use upstream_remedy::{find_awaited_run, find_upstream_remedy};
