//! The state that all handlers share.

use std::sync::Arc;

use stagger_cluster::ClusterNode;
use stagger_metrics::MetricsRegistry;
use stagger_model::RetentionPolicy;
use stagger_timetable::JobEdgeCache;

use crate::forecast_cache::ForecastCaches;
use crate::lookup::SnapshotSource;
use crate::metrics_access::MetricsAccess;
use crate::origin::WebConfig;
use crate::sign_out::PendingSignOuts;
use crate::sql_executor::SqlExecutor;
use crate::sso::SingleSignOn;

#[derive(Clone)]
pub struct AppState {
    pub node: ClusterNode,
    pub snapshots: SnapshotSource,
    pub sql: Arc<dyn SqlExecutor>,
    pub metrics: Arc<MetricsRegistry>,
    pub metrics_access: MetricsAccess,
    pub retention: RetentionPolicy,
    pub web: Arc<WebConfig>,
    pub forecast_caches: Arc<ForecastCaches>,
    pub job_edge_cache: Arc<JobEdgeCache>,
    pub pending_sign_outs: Arc<PendingSignOuts>,
    pub sso: Option<Arc<SingleSignOn>>,
}
