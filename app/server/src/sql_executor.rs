//! The interface to the query processes, which only `POST /sql` uses.

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use stagger_admission::Tenant;
use stagger_model::{SqlQuery, TableDescription};

/// A stream of encoded result chunks, or the query's error message.
pub type SqlResult = Result<BoxStream<'static, Result<Bytes, String>>, String>;

/// Executes SQL queries. The trait keeps DataFusion out of this crate's dependencies.
pub trait SqlExecutor: Send + Sync {
    fn execute_query(&self, query: SqlQuery, tenant: Tenant) -> BoxFuture<'_, SqlResult>;

    fn list_tables(&self) -> Vec<TableDescription>;
}
