use std::io;
use std::sync::Arc;

use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use stagger_model::{
    FlushPoint, HistoryEvent, HistoryFile, HistoryManifest, HistoryStore, OpenRowSource,
};
use tempfile::TempDir;

use super::{LogStore, RaftTypes, StateMachine};

/// The suite uses only blank and membership entries, which produce no history events.
struct NoopHistoryStore;

impl HistoryStore for NoopHistoryStore {
    fn record_events(&self, _: &[HistoryEvent]) -> io::Result<()> {
        Ok(())
    }

    fn start_flush(&self, _: FlushPoint, _: Option<Arc<dyn OpenRowSource>>) {}

    fn get_manifest(&self) -> Arc<HistoryManifest> {
        Arc::default()
    }

    fn wait_for_manifest(&self, _: FlushPoint) -> io::Result<Arc<HistoryManifest>> {
        Ok(Arc::default())
    }

    fn mark_snapshot_saved(&self, _: FlushPoint) {}

    fn reset_to_manifest(&self, _: FlushPoint, _: HistoryManifest) -> io::Result<()> {
        Ok(())
    }

    fn replace_lost_file(&self, _: &HistoryFile, _: Option<HistoryFile>) {}

    fn open_file(&self, _: &HistoryFile) -> io::Result<std::fs::File> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn store_file(&self, _: &HistoryFile, _: &[u8]) -> io::Result<()> {
        Ok(())
    }
}

struct DiskStoreBuilder;

impl StoreBuilder<RaftTypes, LogStore, StateMachine, TempDir> for DiskStoreBuilder {
    async fn build(&self) -> Result<(TempDir, LogStore, StateMachine), StorageError<RaftTypes>> {
        let directory = TempDir::new().unwrap();
        let (log, _) = LogStore::open_directory(&directory.path().join("log")).unwrap();
        let state_machine = StateMachine::open_from_snapshot(
            directory.path().join("snapshot"),
            Arc::new(NoopHistoryStore),
        )
        .unwrap();
        Ok((directory, log, state_machine))
    }
}

#[tokio::test]
async fn passes_openraft_storage_suite() {
    Suite::test_all(DiskStoreBuilder).await.unwrap();
}
