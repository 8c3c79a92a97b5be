//! Handlers that count the launches of past minutes, and break down one past or forecast minute by job and by team.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use stagger_api::{
    JobLaunchTotal, LAUNCH_COUNT_HEADER, MinuteFilter, MinuteJobColumn, MinuteLaunchCount,
    MinuteTeamColumn, PageParams, TeamLaunchTotal, TimeRangeParams,
};
use stagger_history::JobLaunchCount;
use stagger_model::lookup::HistoryLookup;
use stagger_model::{HistoryManifest, JobName, Placement, SearchTerms, Team, TeamScope, Timestamp};
use stagger_operations::{ForecastInput, list_history_gap_ranges};
use stagger_system::get_current_time;
use tokio::task::spawn_blocking;

use super::activity::resolve_time_range;
use super::listing::resolve_list_scope;
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::{PathParam, QueryParams};
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, bound_page, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

const MINUTE: Duration = Duration::from_mins(1);
const LAUNCHES_TABLE: &str = "launches";

pub(super) async fn count_launches_by_minute(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(params): QueryParams<TimeRangeParams>,
) -> Result<Json<Vec<MinuteLaunchCount>>, ApiError> {
    let times = resolve_time_range(&params, get_current_time())?;
    let lookup = app.snapshots.run_lookup(
        LookupCostClass::Scan,
        caller.get_tenant(),
        caller.get_scope(),
        move |state, history| {
            let counts = history.count_launches_by_minute(times.clone())?;
            let gaps = list_history_gap_ranges(history.get_manifest(), LAUNCHES_TABLE);
            let created_at = state.first_entry_at.unwrap_or(Timestamp::MAX);
            Ok(Json(build_minute_counts(times.clone(), counts, &gaps, created_at)))
        },
    );
    lookup.await
}

fn overlaps_minute(gaps: &[Range<Timestamp>], minute: Timestamp) -> bool {
    gaps.iter().any(|gap| gap.start < minute + MINUTE && minute < gap.end)
}

/// Returns a row for each minute that starts in `times`. `counts` extends from history's first launch to its last.
fn build_minute_counts(
    times: Range<Timestamp>,
    counts: Vec<(Timestamp, u64)>,
    gaps: &[Range<Timestamp>],
    cluster_created_at: Timestamp,
) -> Vec<MinuteLaunchCount> {
    let history_start = counts.first().map_or(Timestamp::MAX, |&(minute, _)| minute);
    let history_start = history_start.min(cluster_created_at);
    let counts = BTreeMap::from_iter(counts);
    let minutes = (times.start.as_seconds().div_euclid(60)..=times.end.as_seconds().div_euclid(60))
        .map(|minute| Timestamp::from_seconds(minute * 60));
    let build_row = |minute: Timestamp| {
        let is_covered = history_start < minute + MINUTE && !overlaps_minute(gaps, minute);
        let launches = is_covered.then(|| counts.get(&minute).copied().unwrap_or(0));
        MinuteLaunchCount { minute, launches }
    };
    minutes.filter(|minute| times.contains(minute)).map(build_row).collect()
}

struct JobMatcher {
    teams: TeamScope,
    search: SearchTerms,
}

impl JobMatcher {
    fn from_filter(caller: &ReadCaller, filter: MinuteFilter) -> Result<Self, ApiError> {
        let teams = resolve_list_scope(caller, filter.team)?;
        Ok(Self { teams, search: SearchTerms::parse_terms(&filter.search)? })
    }

    fn matches_job(&self, job: &JobName) -> bool {
        self.teams.contains_job(job) && self.search.matches_name(job.as_str())
    }

    /// Returns the matching rows of `page`, and the number of matching rows on all pages.
    fn select_jobs(
        &self,
        rows: &[JobLaunchCount],
        page: &PageParams<MinuteJobColumn>,
    ) -> (Vec<JobLaunchCount>, usize) {
        let rows: Vec<_> = rows.iter().filter(|row| self.matches_job(&row.job)).collect();
        let total_count = rows.len();
        let spread_placements = [Placement::Hashed, Placement::Balanced].map(Placement::as_str);
        let get_default_key = |row: &JobLaunchCount| {
            (Reverse(row.launch_count), spread_placements.contains(&row.placement))
        };
        let rows = select_page(rows, page, |left, right| {
            let column_order = match page.sort {
                None => get_default_key(left).cmp(&get_default_key(right)),
                Some(MinuteJobColumn::Job) => Ordering::Equal,
                Some(MinuteJobColumn::Placement) => left.placement.cmp(right.placement),
                Some(MinuteJobColumn::Launches) => left.launch_count.cmp(&right.launch_count),
            };
            column_order.then_with(|| left.job.cmp(&right.job))
        });
        (rows.into_iter().cloned().collect(), total_count)
    }

    fn build_team_page(
        &self,
        rows: &[JobLaunchCount],
        page: &PageParams<MinuteTeamColumn>,
    ) -> EncodedJson<Vec<TeamLaunchTotal>> {
        let mut totals = BTreeMap::new();
        for row in rows.iter().filter(|row| self.matches_job(&row.job)) {
            let total = totals.entry(row.job.get_team()).or_insert_with(|| TeamLaunchTotal {
                team: Team::from_job(&row.job),
                launches: 0,
                unspread: 0,
            });
            total.launches += row.launch_count;
            if row.placement == Placement::Fixed.as_str() {
                total.unspread += row.launch_count;
            }
        }
        let (team_count, launch_count) =
            (totals.len(), totals.values().map(|total| total.launches).sum::<u64>());
        let totals = select_page(totals.into_values().collect(), page, |left, right| {
            let column_order = match page.sort {
                None => right.launches.cmp(&left.launches),
                Some(MinuteTeamColumn::Team) => Ordering::Equal,
                Some(MinuteTeamColumn::Launches) => left.launches.cmp(&right.launches),
                Some(MinuteTeamColumn::Unspread) => left.unspread.cmp(&right.unspread),
            };
            column_order.then_with(|| left.team.cmp(&right.team))
        });
        EncodedJson::new(([(LAUNCH_COUNT_HEADER, launch_count)], Json(totals)))
            .with_total_count(team_count)
    }
}

fn convert_job_row(row: JobLaunchCount) -> JobLaunchTotal {
    JobLaunchTotal { job: row.job, launches: row.launch_count, placement: row.placement.into() }
}

async fn stream_job_page(
    caller: &ReadCaller,
    app: &AppState,
    matcher: JobMatcher,
    rows: Arc<Vec<JobLaunchCount>>,
    page: PageParams<MinuteJobColumn>,
) -> Result<EncodedJson<Vec<JobLaunchTotal>>, ApiError> {
    let (class, tenant) = (LookupCostClass::Scan, caller.get_tenant());
    let lookup = app.snapshots.stream_lookup(class, tenant, TeamScope::All, move |_, _, writer| {
        let (rows, total_count) = matcher.select_jobs(&rows, &page);
        writer.write_page(rows, total_count, convert_job_row)
    });
    lookup.await
}

async fn compute_team_page(
    caller: &ReadCaller,
    matcher: JobMatcher,
    rows: Arc<Vec<JobLaunchCount>>,
    page: PageParams<MinuteTeamColumn>,
) -> Result<EncodedJson<Vec<TeamLaunchTotal>>, ApiError> {
    let tenant = caller.get_tenant();
    let _permit = LookupCostClass::Page.acquire_permit(&tenant).await;
    Ok(spawn_blocking(move || matcher.build_team_page(&rows, &page)).await?)
}

fn validate_minute_history(manifest: &HistoryManifest, start: Timestamp) -> Result<(), ApiError> {
    if overlaps_minute(&list_history_gap_ranges(manifest, LAUNCHES_TABLE), start) {
        let message = format!("the history of the minute {start} has expired or is lost");
        return Err(ApiError::new(StatusCode::GONE, message));
    }
    Ok(())
}

/// Returns the time in the cache key of the minute at `start`. Until that minute ends, each log entry can add launches to it.
/// After that, only a clock that moves backwards can, so the key changes once a minute.
fn compute_cache_time(start: Timestamp, last_entry_at: Timestamp) -> Timestamp {
    let last_minute = Timestamp::from_seconds(last_entry_at.as_seconds().div_euclid(60) * 60);
    if last_minute < start + MINUTE { last_entry_at } else { last_minute }
}

/// The lists of jobs and of teams, and all their pages, share one scan of history.
async fn load_past_minute(
    caller: &ReadCaller,
    app: &AppState,
    start: Timestamp,
) -> Result<Arc<Vec<JobLaunchCount>>, ApiError> {
    validate_minute_history(&app.node.get_manifest(), start)?;
    let (tenant, scope) = (caller.get_tenant(), caller.get_scope());
    let last_entry_at = app.node.read_state(|state| state.last_entry_at).unwrap_or_default();
    let cache_key = (scope.clone(), start, compute_cache_time(start, last_entry_at));
    let computation = app.snapshots.run_lookup(
        LookupCostClass::Scan,
        tenant.clone(),
        scope,
        move |_, history| {
            // The history can have changed during the wait for a permit, or during the repair of a file.
            validate_minute_history(history.get_manifest(), start)?;
            Ok(history.count_launches_by_job(start..start + MINUTE)?)
        },
    );
    app.forecast_caches.past_minute_jobs.get_or_compute(&tenant, cache_key, computation).await
}

pub(super) async fn list_past_jobs(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(start): PathParam<Timestamp>,
    PagedQueryParams(filter, page): PagedQueryParams<MinuteFilter, MinuteJobColumn>,
) -> Result<EncodedJson<Vec<JobLaunchTotal>>, ApiError> {
    let matcher = JobMatcher::from_filter(&caller, filter)?;
    let rows = load_past_minute(&caller, &app, start).await?;
    stream_job_page(&caller, &app, matcher, rows, page).await
}

pub(super) async fn list_past_teams(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(start): PathParam<Timestamp>,
    PagedQueryParams(filter, page): PagedQueryParams<MinuteFilter, MinuteTeamColumn>,
) -> Result<EncodedJson<Vec<TeamLaunchTotal>>, ApiError> {
    let (matcher, page) = (JobMatcher::from_filter(&caller, filter)?, bound_page(page)?);
    let rows = load_past_minute(&caller, &app, start).await?;
    compute_team_page(&caller, matcher, rows, page).await
}

async fn load_forecast_minute(
    caller: &ReadCaller,
    app: &AppState,
    start: Timestamp,
) -> Result<Arc<Vec<JobLaunchCount>>, ApiError> {
    let (tenant, scope, now) = (caller.get_tenant(), caller.get_scope(), get_current_time());
    let revision = app.node.read_state(|state| state.get_revision());
    // Once the minute has begun, each of its launches leaves the forecast without a change of revision.
    let cache_key = ((revision, scope.clone(), start), (start <= now).then_some(now));
    let computation = app.snapshots.run_lookup(
        LookupCostClass::Scan,
        tenant.clone(),
        TeamScope::All,
        move |state, _| {
            let input = ForecastInput::from_state(state.clone(), scope.clone(), start);
            let rows = stagger_system::run_at_low_priority(|| {
                input.as_forecast().list_launches_in_minute()
            });
            Ok(Vec::from_iter(rows.into_iter().map(|row| JobLaunchCount {
                job: row.job,
                launch_count: row.launches as u64,
                placement: row.placement.as_str(),
            })))
        },
    );
    app.forecast_caches.minute_jobs.get_or_compute(&tenant, cache_key, computation).await
}

pub(super) async fn list_forecast_jobs(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(start): PathParam<Timestamp>,
    PagedQueryParams(filter, page): PagedQueryParams<MinuteFilter, MinuteJobColumn>,
) -> Result<EncodedJson<Vec<stagger_api::JobLaunchCount>>, ApiError> {
    let matcher = JobMatcher::from_filter(&caller, filter)?;
    let rows = load_forecast_minute(&caller, &app, start).await?;
    // Both row types have the same JSON. The schema of a forecast row also lists the values of `placement`.
    stream_job_page(&caller, &app, matcher, rows, page).await.map(EncodedJson::new)
}

pub(super) async fn list_forecast_teams(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(start): PathParam<Timestamp>,
    PagedQueryParams(filter, page): PagedQueryParams<MinuteFilter, MinuteTeamColumn>,
) -> Result<EncodedJson<Vec<TeamLaunchTotal>>, ApiError> {
    let (matcher, page) = (JobMatcher::from_filter(&caller, filter)?, bound_page(page)?);
    let rows = load_forecast_minute(&caller, &app, start).await?;
    compute_team_page(&caller, matcher, rows, page).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_cache_time_with_each_entry_until_minute_ends() {
        let start = Timestamp::from_seconds(60);
        let times = [61, 119, 120, 179, 185]
            .map(|second| compute_cache_time(start, Timestamp::from_seconds(second)).as_seconds());
        assert_eq!(times, [61, 119, 120, 120, 180]);
    }

    #[test]
    fn reports_minutes_without_history_as_null_and_idle_minutes_as_zero() {
        let count_launches = |counts: &[(i64, u64)], gaps: &[(i64, i64)], created_second| {
            let to_time = Timestamp::from_seconds;
            let counts = counts.iter().map(|&(second, count)| (to_time(second), count)).collect();
            let gaps: Vec<_> = gaps.iter().map(|&(from, to)| to_time(from)..to_time(to)).collect();
            let rows = build_minute_counts(
                to_time(1)..to_time(300),
                counts,
                &gaps,
                to_time(created_second),
            );
            assert_eq!(rows[0].minute, to_time(60));
            rows.into_iter().map(|row| row.launches).collect::<Vec<_>>()
        };
        assert_eq!(count_launches(&[], &[], 150), [None, Some(0), Some(0), Some(0)]);
        assert_eq!(count_launches(&[(180, 7)], &[], 999), [None, None, Some(7), Some(0)]);
        let counts = [(60, 1), (120, 2), (180, 3), (240, 4)];
        assert_eq!(count_launches(&counts, &[(150, 240)], 0), [Some(1), None, None, Some(4)]);
    }
}
