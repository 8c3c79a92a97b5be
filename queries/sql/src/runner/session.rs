//! Plans and runs one read-only query.

use std::sync::Arc;

use datafusion::common::plan_err;
use datafusion::dataframe::DataFrame;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::disk_manager::{DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion::scalar::ScalarValue;
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast;
use futures::TryStreamExt;
use stagger_history::TABLES;
use stagger_model::SqlQuery;
use tokio::sync::OnceCell;

use super::catalog::add_catalog;
use super::provider::HistoryTableProvider;
use super::session_commands::expand_setting_references;
use super::statements::{ParsedStatement, parse_statements, reads_catalog};
use super::top_k::TopKPushdown;
use super::view_provider::ViewProvider;
use super::{CHUNK_BYTES, ServerChannel};
use crate::dialect;
use crate::output::ResultEncoder;
use crate::postgres::SessionSettings;
use crate::views::VIEWS;

pub(super) const CATALOG: &str = "stagger";
pub(super) const READ_ONLY_MESSAGE: &str =
    "SQL is read-only: only queries are allowed, and statements cannot modify data or access files";

/// Caches the DataFusion sessions. Queries cannot modify a session, so each session is created once.
pub(super) struct SessionCache {
    pub server: Arc<ServerChannel>,
    default: OnceCell<SessionContext>,
    /// A session that also has `pg_catalog` and `information_schema`, which are slow to load.
    with_catalog: OnceCell<SessionContext>,
}

impl SessionCache {
    pub fn new(server: Arc<ServerChannel>) -> Self {
        Self { server, default: OnceCell::new(), with_catalog: OnceCell::new() }
    }

    async fn get_session(&self, needs_catalog: bool) -> Result<&SessionContext> {
        if needs_catalog {
            let create_with_catalog = async || add_catalog(create_session(&self.server)?).await;
            return self.with_catalog.get_or_try_init(create_with_catalog).await;
        }
        self.default.get_or_try_init(async || create_session(&self.server)).await
    }

    /// Plans `parsed`, and returns the plan with the state in which to execute it. All statements are planned here.
    pub async fn plan_statement(
        &self,
        parsed: ParsedStatement,
        settings: SessionSettings,
    ) -> Result<(SessionState, LogicalPlan)> {
        let ParsedStatement { mut statement, is_catalog_query } = parsed;
        if let ast::Statement::Copy { .. } = statement {
            return plan_err!("{READ_ONLY_MESSAGE}: COPY supports only TO STDOUT");
        }
        dialect::assign_column_names(&mut statement);
        expand_setting_references(&mut statement, settings)?;
        if !is_catalog_query {
            dialect::normalize_statement(&mut statement)?;
        }
        let needs_catalog = is_catalog_query
            || reads_catalog(&statement)
            || dialect::calls_unknown_function(&statement, self.get_session(false).await?);
        let state = self.get_session(needs_catalog).await?.state();
        let plan = state.statement_to_plan(Statement::Statement(statement.into())).await?;
        let read_only_options = SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false);
        read_only_options.verify_plan(&plan).map_err(|error| {
            DataFusionError::Plan(format!("{READ_ONLY_MESSAGE} ({})", error.message()))
        })?;
        Ok((state, plan))
    }
}

fn create_session(server: &Arc<ServerChannel>) -> Result<SessionContext> {
    // Spilling is disabled, because it could fill the disk that stores the Raft log.
    let disk_manager = DiskManagerBuilder::default().with_mode(DiskManagerMode::Disabled);
    let config = SessionConfig::new()
        .with_default_catalog_and_schema(CATALOG, "public")
        .set_str("datafusion.execution.time_zone", "UTC");
    let state = SessionStateBuilder::new()
        .with_config(config)
        .with_runtime_env(
            RuntimeEnvBuilder::new().with_disk_manager_builder(disk_manager).build_arc()?,
        )
        .with_default_features()
        .with_optimizer_rule(Arc::new(TopKPushdown));
    let session = dialect::create_session_context(state)?;
    for (table, layout) in
        TABLES.map(|table| Arc::new(table.build_layout())).into_iter().enumerate()
    {
        let name = layout.name;
        session.register_table(
            name,
            Arc::new(HistoryTableProvider {
                table_index: table,
                layout,
                server: server.clone(),
                top_k: None,
            }),
        )?;
    }
    for (view, layout) in VIEWS.map(|view| view.build_layout()).into_iter().enumerate() {
        session.register_table(
            layout.name,
            Arc::new(ViewProvider { view_index: view, layout, server: server.clone() }),
        )?;
    }
    Ok(session)
}

pub(super) async fn execute_query(query: SqlQuery, sessions: Arc<SessionCache>) -> Result<()> {
    let statements = parse_statements(&query.sql)?;
    let statement_count = statements.len();
    let Ok([statement]) = <[_; 1]>::try_from(statements) else {
        return plan_err!(
            "the query must contain exactly one SQL statement, but contains {statement_count}: send one statement in each request"
        );
    };
    let ((state, plan), server) =
        (sessions.plan_statement(statement, SessionSettings::default()).await?, &sessions.server);
    let parameters: Vec<_> = query.parameters.into_iter().map(ScalarValue::from).collect();
    let plan = if parameters.is_empty() { plan } else { plan.with_param_values(parameters)? };

    let mut batches = DataFrame::new(state, plan).execute_stream().await?;
    let mut encoder = ResultEncoder::new(query.format, &batches.schema())?;
    let mut remaining_rows = query.max_rows.unwrap_or(usize::MAX);
    while remaining_rows > 0
        && let Some(batch) = batches.try_next().await?
    {
        let row_count = batch.num_rows().min(remaining_rows);
        remaining_rows -= row_count;
        encoder.write_batch(&batch.slice(0, row_count))?;
        encoder.take_chunk(CHUNK_BYTES).map(|chunk| server.send_chunk(chunk)).transpose()?;
    }
    Ok(server.send_chunk(encoder.finish_encoding()?)?)
}
