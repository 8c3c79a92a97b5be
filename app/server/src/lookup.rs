//! Runs history lookups and planners on blocking threads of the server process. They never wait for a query process.

use std::fs::File;
use std::io;
use std::sync::Arc;

use futures::FutureExt;
use stagger_admission::{FairPermit, FairSemaphore, Tenant};
use stagger_cluster::ClusterNode;
use stagger_history::{ArrowHistory, HistoryReader, QuerySnapshot};
use stagger_model::{HistoryFile, HistoryStore, TeamScope};
use stagger_state::ReplicatedState;

use crate::error::ApiError;
use crate::lost_history::get_omitted_file_record;

/// Each class has its own concurrency limit, so that a cheap lookup never waits for an expensive one.
/// Each limit has additional permits for tenants that hold none, so that one team cannot make another wait.
#[derive(Clone, Copy, Debug)]
pub(crate) enum LookupCostClass {
    /// Reads one run, or one page of rows.
    Page,
    /// Aggregates a time range, or lists more than one page.
    Scan,
    /// Plans an operation or estimates durations, and may read all of history.
    Plan,
    /// Simulates the launches of all jobs, at low priority.
    Forecast,
}

impl LookupCostClass {
    /// The largest number of rows that a lookup of class `Page` may return.
    pub const MAX_PAGE_ROWS: usize = 1_000;

    pub fn from_row_limit(limit: usize) -> Self {
        if limit <= Self::MAX_PAGE_ROWS { Self::Page } else { Self::Scan }
    }

    /// The number of attempts, runs or edges of the state at which a lookup has the class `Scan`. Visiting fewer takes milliseconds.
    pub const MIN_SCAN_LENGTH: usize = 10_000;

    pub fn from_scan_length(length: usize) -> Self {
        if length < Self::MIN_SCAN_LENGTH { Self::Page } else { Self::Scan }
    }

    pub async fn acquire_permit(self, tenant: &Tenant) -> FairPermit<'static> {
        // A page takes milliseconds, and one web page requests several.
        static PAGE_PERMITS: FairSemaphore = FairSemaphore::new(8, 4);
        // The others can occupy a CPU core for many seconds, and launching requires the remaining cores.
        static SCAN_PERMITS: FairSemaphore = FairSemaphore::new(2, 1);
        static PLAN_PERMITS: FairSemaphore = FairSemaphore::new(2, 1);
        static FORECAST_PERMITS: FairSemaphore = FairSemaphore::new(1, 1);
        let semaphore = match self {
            Self::Page => &PAGE_PERMITS,
            Self::Scan => &SCAN_PERMITS,
            Self::Plan => &PLAN_PERMITS,
            Self::Forecast => &FORECAST_PERMITS,
        };
        semaphore.acquire_permit(tenant).await
    }

    pub fn run_at_priority<T: Send>(self, compute: impl FnOnce() -> T + Send) -> T {
        match self {
            Self::Forecast => stagger_system::run_at_low_priority(compute),
            _ => compute(),
        }
    }
}

/// Takes snapshots of one server's state and history.
#[derive(Clone)]
pub struct SnapshotSource {
    node: ClusterNode,
    history: Arc<ArrowHistory>,
}

impl SnapshotSource {
    pub fn new(node: ClusterNode, history: Arc<ArrowHistory>) -> Self {
        Self { node, history }
    }

    /// Returns the state and the history at one log index, so that the revisions in a plan cover the history that it read.
    pub fn take_snapshot(&self) -> (Arc<ReplicatedState>, QuerySnapshot) {
        let node = self.node.clone();
        let repair = Box::new(move |file| node.clone().repair_history_file(file).boxed());
        let node = self.node.clone();
        let read_blob = Box::new(move |key| {
            let contents = tokio::runtime::Handle::current().block_on(node.read_blob(&key));
            contents.map_err(|error| error.to_string())
        });
        self.node.read_state(|state| {
            let state = Arc::new(state.clone());
            let snapshot =
                self.history.create_snapshot(state.clone(), repair).with_blob_reader(read_blob);
            (state, snapshot.with_omitted_file_record(get_omitted_file_record()))
        })
    }

    pub(crate) async fn open_history_file(&self, file: HistoryFile) -> io::Result<File> {
        let history = self.history.clone();
        tokio::task::spawn_blocking(move || history.open_file(&file)).await?
    }

    /// Calls `lookup` with history restricted to `scope`, and calls it again after repairing a damaged file.
    pub(crate) async fn run_lookup<T: Send + 'static>(
        &self,
        class: LookupCostClass,
        tenant: Tenant,
        scope: TeamScope,
        lookup: impl Fn(&ReplicatedState, &HistoryReader) -> Result<T, ApiError> + Send + Sync + 'static,
    ) -> Result<T, ApiError> {
        let permit = class.acquire_permit(&tenant).await;
        let (state, snapshot) = self.take_snapshot();
        let lookup_with_permit = move |history: &HistoryReader| {
            // The closure owns the permit, because its thread continues if the client disconnects.
            let _permit = &permit;
            class.run_at_priority(|| lookup(&state, history))
        };
        snapshot.run_lookup(scope, lookup_with_permit).await
    }
}

/// Runs a computation of class [`LookupCostClass::Forecast`] that reads no history.
pub(crate) async fn run_forecast<T: Send + 'static>(
    tenant: &Tenant,
    compute: impl FnOnce() -> T + Send + 'static,
) -> Result<T, ApiError> {
    let permit = LookupCostClass::Forecast.acquire_permit(tenant).await;
    Ok(stagger_cluster::run_background_task(move || (compute(), permit).0).await?)
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;

    #[test]
    fn admits_page_lookup_and_other_tenant_while_classes_are_saturated() {
        let [tenant, other_tenant] = ["a", "b"].map(|team| Tenant::Team(team.parse().unwrap()));
        let try_acquire = |class: LookupCostClass| class.acquire_permit(&tenant).now_or_never();
        let permits = [LookupCostClass::Forecast, LookupCostClass::Plan, LookupCostClass::Scan]
            .map(|class| iter::from_fn(|| try_acquire(class)).collect::<Vec<_>>());
        assert_eq!(permits.each_ref().map(Vec::len), [1, 2, 2]);
        assert!(
            try_acquire(LookupCostClass::from_row_limit(LookupCostClass::MAX_PAGE_ROWS)).is_some()
        );
        assert!(try_acquire(LookupCostClass::from_row_limit(usize::MAX)).is_none());
        let lengths = [LookupCostClass::MIN_SCAN_LENGTH - 1, LookupCostClass::MIN_SCAN_LENGTH];
        let classes = lengths.map(LookupCostClass::from_scan_length);
        assert_eq!(classes.map(|class| try_acquire(class).is_some()), [true, false]);
        for class in [LookupCostClass::Forecast, LookupCostClass::Plan, LookupCostClass::Scan] {
            assert!(class.acquire_permit(&other_tenant).now_or_never().is_some(), "{class:?}");
        }
    }
}
