//! Executes a query on a server, or locally against an archive.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use stagger_api::{ApiClient, QueryBody};
use stagger_cluster::ArchiveStore;
use stagger_history::{ArrowHistory, FetchCallback, QuerySnapshot};
use stagger_model::{
    HistoryFile, HistoryManifest, HistoryStore, OpenRowSource, ResultFormat, RetentionPolicy,
    SqlQuery,
};
use stagger_sql::{QueryEngine, QueryLimits};
use tempfile::TempDir;

use crate::daemon::create_query_engine;
use crate::output::print_message;

const MAX_CONCURRENT_DOWNLOADS: usize = 8;

pub enum QuerySource {
    Server(ApiClient),
    Archive(Box<ArchiveSource>),
}

pub struct ArchiveSource {
    archive: ArchiveStore,
    manifest: HistoryManifest,
    state: Arc<dyn OpenRowSource>,
    engine: Arc<QueryEngine>,
    /// Stores the history files that are downloaded from a remote archive.
    download_directory: TempDir,
}

impl QuerySource {
    pub async fn open_archive(location: &str) -> Result<Self> {
        let archive = ArchiveStore::open_location(location)?;
        let (state, manifest) = archive.load_contents().await?;
        print_message(format!(
            "as of {}",
            state.last_entry_at.unwrap_or_default().truncate_to_second()
        ));
        // No resource limits are needed, because this process runs no scheduler.
        let engine =
            create_query_engine(QueryLimits { timeout: Duration::MAX, memory_bytes: usize::MAX });
        let download_directory = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()?;
        Ok(Self::Archive(
            ArchiveSource { archive, manifest, state: Arc::new(state), engine, download_directory }
                .into(),
        ))
    }

    pub async fn execute_query(
        &self,
        sql: &str,
        format: ResultFormat,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        match self {
            Self::Server(client) => {
                let body = QueryBody {
                    query: sql.into(),
                    parameters: Vec::new(),
                    format: Some(format),
                    limit: None,
                };
                Ok(client.execute_query(&body).await?.err_into().boxed())
            }
            Self::Archive(source) => {
                let query = SqlQuery {
                    sql: sql.into(),
                    parameters: Vec::new(),
                    scope: stagger_model::TeamScope::All,
                    format,
                    max_rows: None,
                };
                Ok(source
                    .engine
                    .clone()
                    .run_query(
                        query,
                        source.create_query_snapshot(),
                        stagger_admission::Tenant::from_team(None),
                    )
                    .await?
                    .err_into()
                    .boxed())
            }
        }
    }
}

impl ArchiveSource {
    fn create_query_snapshot(&self) -> QuerySnapshot {
        let (directory, fetch) = match self.archive.get_history_directory() {
            Some(directory) => (directory, None),
            None => (
                self.download_directory.path().into(),
                Some(create_downloader(self.archive.clone(), self.download_directory.path())),
            ),
        };
        QuerySnapshot::from_files(directory, self.manifest.clone(), self.state.clone(), fetch)
    }
}

fn create_downloader(archive: ArchiveStore, directory: &Path) -> FetchCallback {
    let (local_history, runtime) = (
        ArrowHistory::new(directory.into(), RetentionPolicy::UNLIMITED),
        tokio::runtime::Handle::current(),
    );
    Box::new(move |files| {
        let missing_files = files.iter().filter(|file| local_history.open_file(file).is_err());
        let download_file = async |file: &HistoryFile| {
            local_history
                .store_file(file, &archive.read_history_file(file).await.map_err(io::Error::other)?)
        };
        runtime.block_on(
            futures::stream::iter(missing_files)
                .map(Ok)
                .try_for_each_concurrent(MAX_CONCURRENT_DOWNLOADS, download_file),
        )
    })
}
