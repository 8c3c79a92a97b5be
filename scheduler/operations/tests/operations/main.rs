//! Scenario tests that plan operations, and commit them to a real `ReplicatedState`.

mod apply;
mod apply_sources;
mod attention;
mod backfill;
mod cluster;
mod concurrent_applies;
mod definition_memory;
mod dependencies;
mod downstream;
mod edits_with_open_runs;
mod forecast_week;
mod history_gaps;
mod moved_schedules;
mod outcomes;
mod rebalance;
mod rerun;
mod rerun_range;
mod rerun_selection;
mod resolve;
mod run_memory;
mod subjects;
mod team_isolation;
mod trigger;
