//! All routes under `/api/v1`. The type of a handler's first argument specifies the required role. The handler's argument and
//! return types generate its OpenAPI operation.

mod activity;
mod attention;
mod audit;
mod backfills;
mod backup;
mod cluster;
mod dependencies;
mod failures;
mod forecast;
mod forecast_week;
mod grid;
mod impact;
mod job_history;
mod jobs;
mod launch_minutes;
mod listing;
mod mark;
mod metadata;
mod mutes;
mod notifications;
mod outputs;
mod pool_conditions;
mod pool_events;
mod pool_usage;
mod pools;
mod previews;
mod rebalance;
mod rerun;
mod resolve;
mod run_listing;
mod runs;
mod session;
mod sql;
mod status;
mod teams;
mod timeline;
mod tokens;
mod why;
mod workers;

use aide::axum::routing::{delete, get, post, put};

use crate::openapi::ApiBuilder;

#[rustfmt::skip]
pub(crate) fn build_routes() -> ApiBuilder {
    ApiBuilder::new()
        .add_route("/status", get(status::get_status), "Get the cluster status")
        .add_route("/attention", get(attention::list_items), "List the jobs, runs, pools and workers that require an operator's action. `limit` defaults to 100, and is at most 1,000")
        .add_route("/attention/totals", get(attention::count_items_by_kind), "Count the items of `/attention` by kind")
        .add_route("/workers", get(workers::list_workers), "List workers. The X-Total-Count header contains the number of matching workers")
        .add_route("/teams", get(teams::list_teams), "List the teams that have jobs")
        .add_route("/jobs", get(listing::list_jobs), "List jobs, by default sorted by name. The X-Total-Count header contains the number of matching jobs")
        .add_route("/jobs/{job}", get(listing::get_job), "Get a job, with its tasks and upcoming launches")
        .add_route("/jobs/{job}/why", get(why::explain_job), "Explain why a job is not running")
        .add_route("/jobs/{job}/impact", get(impact::get_job_impact), "List the jobs downstream of a job, and the runs that it blocks, with their deadlines. `limit` defaults to 100")
        .add_route("/jobs/{job}/grid", get(grid::get_grid), "Get one page of a job's tasks by its runs")
        .add_route("/jobs/{job}/tasks", get(listing::list_job_tasks), "List a job's task definitions, by default in dependency order")
        .add_route("/jobs/{job}/launches", get(job_history::list_launches), "List a job's launches, by default newest first")
        .add_route("/jobs/{job}/skips", get(job_history::list_skips), "List a job's ranges of skipped times, by default newest first")
        .add_route("/jobs/{job}/preview/trigger", post(previews::preview_trigger), "Describe the run that a trigger would start now, or return the trigger's error. Changes nothing")
        .add_route("/jobs/{job}/preview/resume", get(previews::preview_resume), "Describe what resuming a job would start")
        .add_route("/jobs/{job}/test-notification", post(notifications::send_test_notification), "Send a test notification to each of a job's destinations. A repeated request sends another")
        .add_route("/jobs/{job}/trigger", post(jobs::trigger_job), "Launch a job now")
        .add_route("/jobs/{job}/backfills", get(backfills::list_unfinished_backfills), "List a job's unfinished backfills")
        .add_route("/jobs/{job}/backfills", post(backfills::start_backfill), "Start a backfill of a job's past scheduled times")
        .add_route("/jobs/{job}/backfills", delete(backfills::cancel_backfills), "Cancel a job's backfills")
        .add_route("/backfills", get(backfills::list_backfills), "List running and finished backfills, newest first. `limit` defaults to 100, and is at most 1,000")
        .add_route("/backfills/{number}", get(backfills::get_backfill_status), "Get the progress of a backfill")
        .add_route("/backfills/{number}/runs", get(backfills::list_backfill_runs), "List the latest try of each run of a backfill, by scheduled time. `limit` defaults to 100, and is at most 1,000")
        .add_route("/backfills/{number}/cancel", post(backfills::cancel_backfill), "Cancel a backfill's remaining times and, by default, its open runs")
        .add_route("/dependencies", get(dependencies::list_dependencies), "List the dependencies between jobs by `after`, sorted by job")
        .add_route("/dependencies/graph", get(dependencies::get_job_graph), "Get up to 300 jobs of the graph by `after`, with their states")
        .add_route("/apply", post(jobs::apply_job_files), "Apply job files. Requires the role deploy unless `dry_run` is true")
        .add_route("/pause", post(jobs::pause_jobs), "Pause jobs")
        .add_route("/resume", post(jobs::resume_jobs), "Resume jobs")
        .add_route("/failures", get(failures::list_failures), "List the failed and missed launches that have neither succeeded since nor been acknowledged, by default the latest first")
        .add_route("/acknowledge", post(failures::acknowledge_failures), "Remove launches from the failures and from their incidents. Releases no run that waits for them")
        .add_route("/mutes", get(mutes::list_mutes), "List the mutes that have not expired, by default in order of expiry")
        .add_route("/mute", post(mutes::add_mute), "Withhold the notifications of a job, a team or a pool for a duration. Replaces the target's mute")
        .add_route("/unmute", post(mutes::remove_mute), "Remove the mute of a job, a team or a pool")
        .add_route("/pools", get(pools::list_pools), "List pools")
        .add_route("/pools/{pool}", get(pools::get_pool), "Get a pool, with the conditions that limit it")
        .add_route("/pools/{pool}/teams", get(pools::list_pool_teams), "List the teams that have attempts in a pool. `limit` defaults to 100, and is at most 1,000")
        .add_route("/pools/{pool}/attempts", get(pools::list_pool_attempts), "List the attempts that use or wait for a pool. `limit` defaults to 100, and is at most 1,000")
        .add_route("/pools/{pool}/events", get(pool_events::list_pool_events), "List a pool's pauses, breaker transitions and limit changes, by default the latest first. `limit` defaults to 100, and is at most 1,000")
        .add_route("/pools/{pool}/usage", get(pool_usage::get_pool_usage), "Get a pool's usage per minute and per job. `limit` defaults to 100 jobs, and is at most 1,000")
        .add_route("/pools/{pool}/close-breaker", post(pools::close_breaker), "End a pool's breaker hold for every team, without ending a pause")
        .add_route("/pools/{pool}/pause", post(pools::pause_pool), "Pause a pool, so that it starts no attempts")
        .add_route("/pools/{pool}/resume", post(pools::resume_pool), "End a pool's pause, and its breaker hold for every team")
        .add_route("/launches/minutes", get(launch_minutes::count_launches_by_minute), "Get the launch count per minute")
        .add_route("/launches/minutes/{start}", get(launch_minutes::list_past_jobs), "List the jobs that launched in the minute that begins at `start`")
        .add_route("/launches/minutes/{start}/teams", get(launch_minutes::list_past_teams), "Count each team's launches in the minute that begins at `start`. The X-Launch-Count header contains their sum")
        .add_route("/runs", get(run_listing::list_runs), "List runs, newest first")
        .add_route("/runs/{launch}", get(runs::get_run), "Get a run's latest try")
        .add_route("/runs/{launch}/tries", get(runs::list_tries), "List a run's tries, oldest first")
        .add_route("/runs/{launch}/tasks", get(runs::list_tasks), "List the tasks of one try of a run")
        .add_route("/runs/{launch}/timeline", get(timeline::get_timeline), "Get a page of the attempts of one try of a run, with counts by state and the most relevant attempt. `limit` defaults to 100, and is at most 1,000")
        .add_route("/runs/{launch}/attempts", get(runs::list_attempts), "List a run's attempts, sorted by start time")
        .add_route("/runs/{launch}/log", get(runs::read_log), "Read a chunk of an attempt's log from `offset`. The response is empty at the end of the log")
        .add_route("/runs/{launch}/output", get(outputs::read_output), "Read all that an attempt wrote to `STAGGER_OUTPUT`. Status 410 means that its blob has expired or is lost")
        .add_route("/runs/{launch}/log/download", get(runs::download_log), "Download an attempt's complete log as an attachment")
        .add_route("/runs/{launch}/why", get(why::explain_run), "Explain the state of a run, and list what blocks it, up to the root cause")
        .add_route("/runs/{launch}/impact", get(impact::get_run_impact), "List the jobs downstream of a run, and the runs that it blocks, with their deadlines. `limit` defaults to 100")
        .add_route("/runs/{launch}/cancel", post(runs::cancel_run), "Cancel a run")
        .add_route("/runs/{launch}/unresolved", get(resolve::list_unresolved_outcomes), "List the tasks and items of an open run whose outcome is unknown")
        .add_route("/runs/{launch}/resolve", post(resolve::resolve_outcome), "Record a verdict for an unknown outcome")
        .add_route("/runs/{launch}/mark", post(mark::mark_task), "Mark a task or an item of a run as succeeded, skipped or failed")
        .add_route("/rerun", post(runs::start_rerun), "Rerun the failed tasks of the selected runs")
        .add_route("/rerun/preview", post(rerun::preview_rerun), "List the runs and tasks that a rerun would reopen. Changes nothing")
        .add_route("/forecast", get(forecast::get_report), "Forecast launches and pool load for each placement scenario")
        .add_route("/forecast/launches", get(forecast::list_launches), "List upcoming launches")
        .add_route("/forecast/minutes", get(forecast::get_launches_per_minute), "Get the forecast launch count per minute")
        .add_route("/forecast/minutes/{start}", get(launch_minutes::list_forecast_jobs), "List the jobs that launch in the minute that begins at `start`")
        .add_route("/forecast/minutes/{start}/teams", get(launch_minutes::list_forecast_teams), "Forecast each team's launches in the minute that begins at `start`. The X-Launch-Count header contains their sum")
        .add_route("/forecast/week", get(forecast_week::get_week), "Forecast the launches per minute, or a pool's slot demand, for seven days from the current minute")
        .add_route("/forecast/week/peaks", get(forecast_week::list_peak_minutes), "List the coming week's busiest minutes")
        .add_route("/forecast/week/pools", get(forecast_week::list_pool_demands), "List the coming week's demand for each pool")
        .add_route("/forecast/week/deadlines", get(forecast_week::list_late_runs), "List the jobs that are expected to miss a deadline in the coming week")
        .add_route("/rebalance", post(forecast::rebalance_jobs), "Rebalance job offsets within each job's spread")
        .add_route("/rebalance/preview", post(rebalance::preview_rebalance), "List the moves of a rebalance. Changes nothing. `limit` defaults to 100, and is at most 1,000")
        .add_route("/audit", get(audit::list_audit_rows), "List the audit log, newest first. `limit` is 100 by default, and at most 1,000")
        .add_route("/sql", post(sql::execute_query), "Execute a SQL query. The response media type depends on `format`")
        .add_route("/tables", get(sql::list_tables), "Describe the tables and views")
        .add_route("/session", get(session::get_grant), "Get the name, grants and expiry of the token or the signed-in user")
        .add_route("/session", delete(session::end_own_session), "End the caller's single sign-on session")
        .add_route("/sessions", delete(session::end_user_sessions), "End all single sign-on sessions of a user")
        .add_route("/session/link", post(session::create_sign_in_link), "Create a sign-in link for the web UI")
        .add_route("/tokens", get(tokens::list_tokens), "List tokens")
        .add_route("/tokens", post(tokens::create_token), "Create a token")
        .add_route("/tokens/{name}", delete(tokens::revoke_token), "Revoke a token")
        .add_route("/cluster/servers", get(cluster::list_servers), "List servers")
        .add_route("/cluster/servers", post(cluster::add_server), "Add a server")
        .add_route("/cluster/servers/{id}", put(cluster::replace_server), "Replace a server")
        .add_route("/cluster/servers/{id}", delete(cluster::remove_server), "Remove a server")
        .add_route("/cluster/servers/{id}/lead", post(cluster::transfer_leadership), "Transfer leadership to a server")
        .add_route("/cluster/take-over", post(cluster::take_over_stream), "Take over the launch stream")
        .add_route("/cluster/confirm-clock", post(cluster::confirm_clock), "Confirm a clock jump")
        .add_route("/backup/snapshot", post(backup::create_snapshot), "Create and download a snapshot")
        .add_route("/backup/history", get(backup::download_history_file), "Download a history file that a snapshot references")
        .add_route("/backup/blob", get(backup::download_blob), "Download a blob that a snapshot references")
}

#[cfg(test)]
mod tests;
