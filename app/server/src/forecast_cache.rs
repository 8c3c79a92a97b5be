//! Caches the latest forecasts, because all open web UI pages request the same forecasts.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use stagger_admission::{FairSemaphore, Tenant};
use stagger_history::JobLaunchCount;
use stagger_model::{Team, TeamScope, Timestamp};
use stagger_operations::{RebalanceMode, RebalanceResponse};
use stagger_timetable::forecast::{BalancedForecast, ForecastReport, LaunchForecast, LoadForecast};

use crate::error::ApiError;

/// For entries of under 400 KB, whose size does not depend on the jobs. Each team with an open page uses one.
const SMALL_ENTRY_CAPACITY: usize = 64;
/// For entries that may have a row for each job or pool.
const LARGE_ENTRY_CAPACITY: usize = 3;

/// The state's revision, the scope, and the start of the forecast.
type ScopedKey = (u64, TeamScope, Timestamp);
/// The state's revision, the team, the mode, and the index of the period in which the plan is current.
type RebalanceKey = (u64, Option<Team>, RebalanceMode, i64);

/// The key of a forecast that estimates durations includes a recent time, because new history can change the estimates.
#[derive(Default)]
pub struct ForecastCaches {
    pub(crate) launches_per_minute: ForecastCache<ScopedKey, Vec<i64>, SMALL_ENTRY_CAPACITY>,
    /// The key has the current time if the minute has begun.
    pub(crate) minute_jobs:
        ForecastCache<(ScopedKey, Option<Timestamp>), Vec<JobLaunchCount>, LARGE_ENTRY_CAPACITY>,
    /// The counterpart of `minute_jobs` from history. The key has the scope, the minute and the time of a recent log entry.
    pub(crate) past_minute_jobs:
        ForecastCache<(TeamScope, Timestamp, Timestamp), Vec<JobLaunchCount>, LARGE_ENTRY_CAPACITY>,
    pub(crate) week_launches: ForecastCache<ScopedKey, LaunchForecast, SMALL_ENTRY_CAPACITY>,
    pub(crate) week_load: ForecastCache<(u64, Timestamp), LoadForecast, 1>,
    pub(crate) balanced_launches: BalancedCache<LaunchForecast>,
    pub(crate) balanced_load: BalancedCache<LoadForecast>,
    pub(crate) rebalance_plans:
        ForecastCache<RebalanceKey, RebalanceResponse, LARGE_ENTRY_CAPACITY>,
    /// The key has the time of the estimates, `days` and `balanced`.
    pub(crate) report: ForecastCache<(ScopedKey, Timestamp, u32, bool), ForecastReport, 1>,
}

pub(crate) type BalancedCache<T> =
    ForecastCache<ScopedKey, BalancedForecast<T>, LARGE_ENTRY_CAPACITY>;

/// Retains the `CAPACITY` most recently computed values.
pub(crate) struct ForecastCache<K, V, const CAPACITY: usize> {
    entries: Mutex<VecDeque<(K, Arc<V>)>>,
    /// Makes a tenant's concurrent requests share one computation, without making another tenant wait for all of them.
    computation_permits: FairSemaphore,
}

impl<K, V, const CAPACITY: usize> Default for ForecastCache<K, V, CAPACITY> {
    fn default() -> Self {
        Self { entries: Mutex::default(), computation_permits: FairSemaphore::new(1, 1) }
    }
}

impl<K: PartialEq, V, const CAPACITY: usize> ForecastCache<K, V, CAPACITY> {
    fn find_value(&self, key: &K) -> Option<Arc<V>> {
        let entries = self.entries.lock();
        entries.iter().find(|(entry_key, _)| entry_key == key).map(|(_, value)| value.clone())
    }

    /// A cached value never waits for the computation of another.
    pub async fn get_or_compute(
        &self,
        tenant: &Tenant,
        key: K,
        computation: impl Future<Output = Result<V, ApiError>>,
    ) -> Result<Arc<V>, ApiError> {
        if let Some(value) = self.find_value(&key) {
            return Ok(value);
        }
        let _permit = self.computation_permits.acquire_permit(tenant).await;
        if let Some(value) = self.find_value(&key) {
            return Ok(value);
        }
        let value = Arc::new(computation.await?);
        let mut entries = self.entries.lock();
        entries.truncate(CAPACITY - 1);
        entries.push_front((key, value.clone()));
        Ok(value)
    }
}

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};
    use std::pin::pin;

    use futures::FutureExt;

    use super::*;

    #[test]
    fn evicts_oldest_value_and_returns_cached_value_during_computation() {
        let cache = ForecastCache::<&str, u32, 2>::default();
        let tenant = Tenant::Team("sales".parse().unwrap());
        let get_value = |key, value| {
            let result = cache.get_or_compute(&tenant, key, ready(Ok(value))).now_or_never();
            result.map(|result| *result.unwrap())
        };
        let values = [("a", 1), ("b", 2), ("a", 3), ("c", 4), ("a", 5)];
        assert_eq!(values.map(|(key, value)| get_value(key, value)), [1, 2, 1, 4, 5].map(Some));

        let mut computation = pin!(cache.get_or_compute(&tenant, "d", pending()));
        assert!(computation.as_mut().now_or_never().is_none());
        assert_eq!([get_value("c", 6), get_value("d", 7)], [Some(4), None]);
    }
}
