//! Creates a data directory with synthetic history, through the production history writer.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use stagger_bus::MessageBus;
use stagger_cluster::{ClusterNode, NodeConfig};
use stagger_history::ArrowHistory;
use stagger_model::{FlushPoint, HistoryEvent, HistoryStore, RetentionPolicy, Timestamp};

use super::{TestEnvironment, block_on, wait_until};

pub struct HistoryBuilder {
    data_directory: PathBuf,
    history: Arc<ArrowHistory>,
}

impl HistoryBuilder {
    pub fn new(data_directory: &Path) -> Self {
        let history =
            ArrowHistory::new(data_directory.join("history"), RetentionPolicy::UNLIMITED).into();
        Self { data_directory: data_directory.into(), history }
    }

    /// Flushes `events` to a file. `at` must increase with each call.
    pub fn write_events(&self, at: Timestamp, events: &[HistoryEvent]) {
        let flush_point = FlushPoint(at.as_micros().unsigned_abs() / 1_000);
        self.history.record_events(events).unwrap();
        self.history.start_flush(flush_point, None);
        self.history.wait_for_manifest(flush_point).unwrap();
        self.history.mark_snapshot_saved(flush_point);
    }

    /// Initializes a single-server cluster in the directory, which a server at `address` can then open.
    pub fn initialize_cluster(self, address: SocketAddr) {
        let config = NodeConfig {
            id: 1,
            peers: BTreeMap::from([(1, address.to_string())]),
            data_directory: self.data_directory,
            secret: TestEnvironment::TOKEN.parse().unwrap(),
            lease_duration: Duration::from_secs(60),
            notification_sender: None,
            bus: block_on(async { MessageBus::create_in_process_bus() }),
            history: self.history,
            archive: None,
            observer: Box::new(|_| {}),
            http: super::create_http_client_builder().build().unwrap(),
            tls: false,
        };
        let node = block_on(ClusterNode::start_server(config)).unwrap();
        wait_until("a snapshot", || block_on(node.write_checkpoint()).is_ok());
        block_on(node.shutdown_server());
    }
}
