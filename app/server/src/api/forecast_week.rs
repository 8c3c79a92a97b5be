//! Handlers that forecast the seven days from the current minute. They select that week from cached forecasts of a longer range.

use std::cmp::Ordering;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use stagger_api::{
    LateRunColumn, PageParams, PeakMinuteColumn, PoolDemandColumn, SearchParams, WeekForecast,
    WeekForecastParams, WeekScenario,
};
use stagger_model::SearchTerms;
use stagger_operations::ForecastInput;
use stagger_state::ReplicatedState;
use stagger_system::get_current_time;
use stagger_timetable::forecast::{
    BalancedForecast, ForecastContext, ForecastLimitError, ForecastWeek, LateRun, LaunchForecast,
    LoadForecast, PeakMinute, PoolDemand, ScenarioName,
};
use tokio::task::spawn_blocking;

use super::forecast::{compute_forecast, load_forecast_input};
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::QueryParams;
use crate::forecast_cache::BalancedCache;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, bound_page, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

/// Loads the forecasts that cover one request's week.
///
/// A tenant computes one forecast at a time, and the Forecast page requests all of them at once. Each computation therefore starts
/// after that of the next faster forecast, so that the page is drawn without waiting for the slowest.
struct WeekLoader {
    caller: ReadCaller,
    app: AppState,
    week: ForecastWeek,
    revision: u64,
}

impl WeekLoader {
    fn new(caller: ReadCaller, app: AppState) -> Self {
        let revision = app.node.read_state(ReplicatedState::get_revision);
        Self { caller, app, week: ForecastWeek::from_time(get_current_time()), revision }
    }

    /// Reads no history, so it is much faster than the other forecasts.
    async fn load_launches(&self) -> Result<Arc<LaunchForecast>, ApiError> {
        let (tenant, scope) = (self.caller.get_tenant(), self.caller.get_scope());
        let cache_key = (self.revision, scope.clone(), self.week.get_day_start());
        let computation = async {
            let state = self.app.node.read_state(Clone::clone);
            let input = ForecastInput::from_state(state, scope, self.week.get_times().start);
            compute_forecast(&tenant, input, |forecast| forecast.forecast_launches()).await
        };
        self.app.forecast_caches.week_launches.get_or_compute(&tenant, cache_key, computation).await
    }

    /// The result is the same for every scope.
    async fn load_pools(&self) -> Result<Arc<LoadForecast>, ApiError> {
        let (tenant, from) = (self.caller.get_tenant(), self.week.get_bucket_start());
        let computation = async {
            self.load_launches().await?;
            let input = load_forecast_input(&self.app, &self.caller, Some(from)).await?;
            compute_forecast(&tenant, input, |forecast| forecast.forecast_load(&[])).await
        };
        let cache = &self.app.forecast_caches.week_load;
        cache.get_or_compute(&tenant, (self.revision, from), computation).await
    }

    async fn load_balanced<T: Send + 'static>(
        &self,
        cache: &BalancedCache<T>,
        compute: fn(ForecastContext) -> Result<BalancedForecast<T>, ForecastLimitError>,
    ) -> Result<Arc<BalancedForecast<T>>, ApiError> {
        let (tenant, from) = (self.caller.get_tenant(), self.week.get_bucket_start());
        let computation = async {
            self.load_pools().await?;
            let input = load_forecast_input(&self.app, &self.caller, Some(from)).await?;
            compute_forecast(&tenant, input, compute).await
        };
        let cache_key = (self.revision, self.caller.get_scope(), from);
        cache.get_or_compute(&tenant, cache_key, computation).await
    }

    /// Calls `build_page` with the forecast of [`Self::load_pools`], on a blocking thread.
    async fn read_load_page<T: Send + 'static>(
        &self,
        build_page: impl FnOnce(&LoadForecast) -> T + Send + 'static,
    ) -> Result<T, ApiError> {
        let (load, tenant) = (self.load_pools().await?, self.caller.get_tenant());
        let _permit = LookupCostClass::Page.acquire_permit(&tenant).await;
        Ok(spawn_blocking(move || build_page(&load)).await?)
    }
}

pub(super) async fn get_week(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(params): QueryParams<WeekForecastParams>,
) -> Result<Json<WeekForecast>, ApiError> {
    let loader = WeekLoader::new(caller, app);
    let (week, launches) = (loader.week, loader.load_launches().await?);
    let mut scenarios = match &params.pool {
        None => launches.list_series(week),
        Some(pool) => {
            vec![(ScenarioName::Current, loader.load_pools().await?.build_pool_series(pool, week))]
        }
    };
    let caches = &loader.app.forecast_caches;
    let move_count = match (params.balanced, &params.pool) {
        (false, _) => None,
        (true, None) => {
            let balanced = loader.load_balanced(&caches.balanced_launches, |context| {
                context.forecast_balanced_launches()
            });
            let balanced = balanced.await?;
            scenarios.extend(balanced.forecast.list_series(week));
            Some(balanced.move_count)
        }
        (true, Some(pool)) => {
            let balanced = loader
                .load_balanced(&caches.balanced_load, |context| context.forecast_balanced_load());
            let balanced = balanced.await?;
            scenarios
                .push((ScenarioName::Balanced, balanced.forecast.build_pool_series(pool, week)));
            Some(balanced.move_count)
        }
    };
    Ok(Json(WeekForecast {
        from: week.get_times().start,
        to: week.get_times().end,
        jobs: launches.job_count,
        unspread: launches.unspread_job_count,
        moves: move_count,
        scenarios: (scenarios.into_iter())
            .map(|(placement, load)| WeekScenario { placement, load })
            .collect(),
    }))
}

pub(super) async fn list_peak_minutes(
    caller: ReadCaller,
    State(app): State<AppState>,
    QueryParams(page): QueryParams<PageParams<PeakMinuteColumn>>,
) -> Result<EncodedJson<Vec<PeakMinute>>, ApiError> {
    let (loader, page) = (WeekLoader::new(caller, app), bound_page(page)?);
    let peaks = loader.load_launches().await?.list_peak_minutes(loader.week);
    let total_count = peaks.len();
    let peaks = select_page(peaks, &page, |left, right| {
        let column_order = match page.sort {
            None => right.launches.cmp(&left.launches),
            Some(PeakMinuteColumn::At) => Ordering::Equal,
            Some(PeakMinuteColumn::Launches) => left.launches.cmp(&right.launches),
            Some(PeakMinuteColumn::Unspread) => left.unspread.cmp(&right.unspread),
        };
        column_order.then(left.at.cmp(&right.at))
    });
    Ok(EncodedJson::from_rows(peaks).with_total_count(total_count))
}

/// Lists the pools of all teams, because any team can use any pool.
pub(super) async fn list_pool_demands(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(filter, page): PagedQueryParams<SearchParams, PoolDemandColumn>,
) -> Result<EncodedJson<Vec<PoolDemand>>, ApiError> {
    let (search, page) = (SearchTerms::parse_terms(&filter.search)?, bound_page(page)?);
    let loader = WeekLoader::new(caller, app);
    let week = loader.week;
    let build_page = move |load: &LoadForecast| {
        let mut pools = load.list_pool_demands(week);
        pools.retain(|demand| search.matches_name(demand.pool.as_str()));
        let total_count = pools.len();
        let get_sort_key = |demand: &PoolDemand| match page.sort {
            None => -i64::from(demand.longest_wait_seconds),
            Some(PoolDemandColumn::Pool) => 0,
            Some(PoolDemandColumn::Peak) => demand.peak.into(),
            Some(PoolDemandColumn::QueuedMinutes) => demand.queued_minutes.into(),
            Some(PoolDemandColumn::LongestWaitSeconds) => demand.longest_wait_seconds.into(),
        };
        let pools = select_page(pools, &page, |left, right| {
            (get_sort_key(left), &left.pool).cmp(&(get_sort_key(right), &right.pool))
        });
        EncodedJson::from_rows(pools).with_total_count(total_count)
    };
    loader.read_load_page(build_page).await
}

pub(super) async fn list_late_runs(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(filter, page): PagedQueryParams<SearchParams, LateRunColumn>,
) -> Result<EncodedJson<Vec<LateRun>>, ApiError> {
    let (search, page) = (SearchTerms::parse_terms(&filter.search)?, bound_page(page)?);
    let (scope, loader) = (caller.get_scope(), WeekLoader::new(caller, app));
    let week = loader.week;
    let build_page = move |load: &LoadForecast| {
        let mut runs = load.list_late_runs(week, &scope);
        runs.retain(|run| search.matches_name(run.job.as_str()));
        let total_count = runs.len();
        let runs = select_page(runs, &page, |left, right| {
            let column_order = match page.sort {
                None => right.late_by_seconds.cmp(&left.late_by_seconds),
                Some(LateRunColumn::Job) => Ordering::Equal,
                Some(LateRunColumn::ScheduledAt) => left.scheduled_at.cmp(&right.scheduled_at),
                Some(LateRunColumn::LateBySeconds) => {
                    left.late_by_seconds.cmp(&right.late_by_seconds)
                }
            };
            column_order.then_with(|| left.job.cmp(&right.job))
        });
        EncodedJson::from_rows(runs.into_iter().cloned()).with_total_count(total_count)
    };
    loader.read_load_page(build_page).await
}
