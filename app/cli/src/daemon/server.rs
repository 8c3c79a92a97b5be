//! Assembles a server from its history store, metrics, Raft node, query engine and listeners.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures::future::{BoxFuture, OptionFuture};
use futures::{FutureExt, StreamExt, TryStreamExt};
use reqwest::Url;
use stagger_admission::Tenant;
use stagger_bus::{MessageBus, TokenSecret};
use stagger_cluster::{ArchiveStore, ClusterNode, NodeConfig, ServerId};
use stagger_history::ArrowHistory;
use stagger_metrics::MetricsRegistry;
use stagger_model::{HistoryEvent, RetentionPolicy, SqlQuery, TableDescription};
use stagger_server::{
    ApiError, AppState, CertificateMonitor, MetricsAccess, PendingSignOuts, SingleSignOn,
    SnapshotSource, SqlExecutor, SqlResult, WebConfig,
};
use stagger_sql::{
    AuthorizationError, QueryAuthorization, QueryEngine, QueryLimits, TokenAuthorizer,
    serve_postgres,
};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::connection_limits::{HTTP_LIMIT, SQL_LIMIT};
use super::{RUNNER_COMMAND, ServerFlags, build_self_command};
use crate::local;

pub struct ServerIdentity {
    pub id: ServerId,
    /// Empty for a single-server cluster.
    pub peers: BTreeMap<ServerId, String>,
    pub data_directory: PathBuf,
    pub secret: TokenSecret,
    /// The client certificate for NATS, whose expiry is reported.
    pub nats_certificate: Option<PathBuf>,
}

pub struct RunningServer {
    pub node: ClusterNode,
    pub url: String,
    pending_listeners: Vec<BoxFuture<'static, io::Result<Infallible>>>,
    listener_tasks: JoinSet<io::Result<Infallible>>,
}

pub fn open_history(data_directory: &Path, retention: RetentionPolicy) -> Arc<ArrowHistory> {
    Arc::new(ArrowHistory::new(data_directory.join("history"), retention))
}

pub fn create_query_engine(limits: QueryLimits) -> Arc<QueryEngine> {
    QueryEngine::new(limits, || build_self_command(RUNNER_COMMAND))
}

async fn bind_listener(address: &str, flag: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| {
        format!("cannot listen on {address} (set a different address with {flag})")
    })
}

impl RunningServer {
    /// Binds the listen addresses and starts the node. Connections are not accepted until [`Self::start_listeners`] is called.
    pub async fn start_node(
        flags: ServerFlags,
        identity: ServerIdentity,
        bus: MessageBus,
        on_events: impl Fn(&[HistoryEvent]) + Send + Sync + 'static,
    ) -> Result<Self> {
        let ServerIdentity { id, mut peers, data_directory, secret, nats_certificate } = identity;
        let secret = secret.with_previous(local::read_optional_secret("STAGGER_PREVIOUS_TOKEN")?);
        let metrics_token = local::read_optional_secret("STAGGER_METRICS_TOKEN")?;
        let sso = flags.sso.load_single_sign_on()?.map(Arc::new);
        let mut certificates = CertificateMonitor::default();
        nats_certificate.iter().try_for_each(|path| certificates.watch_client_certificate(path))?;
        let tls = flags
            .tls_cert
            .zip(flags.tls_key)
            .map(|(certificate, key)| certificates.load_server_certificate(&certificate, &key))
            .transpose()?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        for address in peers.values().chain([&flags.listen]).chain(&flags.sql_listen) {
            flags.trust.require_secure_transport(
                &Url::parse(&format!("{scheme}://{address}"))?,
                "pass --tls-cert and --tls-key",
            )?;
        }
        let listener = bind_listener(&flags.listen, "--listen").await?;
        let sql_listener = OptionFuture::from(
            flags.sql_listen.as_deref().map(|address| bind_listener(address, "--sql-listen")),
        )
        .await
        .transpose()?;
        let address = listener.local_addr()?;
        let own_address = match peers.entry(id).or_insert_with(|| address.to_string()) {
            peer if *peer == address.to_string() && address.ip().is_unspecified() => {
                format!("{}:{}", local::get_hostname()?, address.port())
            }
            peer => peer.clone(),
        };
        let notification_sender =
            flags.notifications.load_sender(&format!("{scheme}://{own_address}"))?;
        let public_host =
            flags.notifications.public_url.and_then(|url| Some(url.host_str()?.to_owned()));

        let retention = RetentionPolicy {
            max_age: flags.history_age,
            max_bytes: u64::from(flags.history_size) << 20,
        };
        let server_hosts = peers
            .values()
            .chain([&flags.listen])
            .filter_map(|address| Some(address.rsplit_once(':')?.0.into()));
        let web = WebConfig {
            allowed_hosts: server_hosts.chain(flags.web_host).chain(public_host).collect(),
            has_tls: tls.is_some(),
        };
        let (history, metrics) =
            (open_history(&data_directory, retention), Arc::new(MetricsRegistry::default()));
        let observer_metrics = metrics.clone();
        let node = ClusterNode::start_server(NodeConfig {
            id,
            peers,
            data_directory: data_directory.clone(),
            secret,
            lease_duration: flags.lease,
            notification_sender,
            bus,
            history: history.clone(),
            archive: flags
                .archive
                .as_deref()
                .map(ArchiveStore::create_location)
                .transpose()?
                .map(|archive| archive.with_max_log_age(flags.archive_log_age)),
            observer: Box::new(move |events| {
                observer_metrics.observe_events(events);
                on_events(events);
            }),
            http: flags.trust.build_peer_client(tls.is_some(), &mut certificates)?,
            tls: tls.is_some(),
        })
        .await?;

        let limits = QueryLimits {
            timeout: flags.query_timeout,
            memory_bytes: (flags.query_memory as usize) << 20,
        };
        let snapshots = SnapshotSource::new(node.clone(), history);
        let query_service = Arc::new(QueryService {
            node: node.clone(),
            snapshots: snapshots.clone(),
            engine: create_query_engine(limits),
            sso: sso.clone(),
        });
        let mut pending_listeners = vec![
            certificates.run_reload_loop(node.clone()).boxed(),
            stagger_server::run_token_monitor(node.clone()).map(Ok).boxed(),
        ];
        pending_listeners
            .extend(sso.clone().map(|sso| sso.run_monitor(node.clone()).map(Ok).boxed()));
        if let Some(listener) = sql_listener {
            let (address, tls, service) =
                (listener.local_addr()?, tls.clone(), query_service.clone());
            let limiter = SQL_LIMIT.create_limiter(&node)?;
            pending_listeners.push(
                async move {
                    tracing::info!("listening for PostgreSQL connections on {address}");
                    serve_postgres(listener, limiter, tls, service.engine.clone(), service).await
                }
                .map(Ok)
                .boxed(),
            );
        }
        let sign_out_directory = data_directory.join("sign-outs");
        let pending_sign_outs =
            PendingSignOuts::resume_revocations(&node, sign_out_directory.clone())
                .with_context(|| format!("cannot read {}", sign_out_directory.display()))?;
        let app = AppState {
            node: node.clone(),
            snapshots,
            sql: query_service,
            metrics,
            metrics_access: match metrics_token {
                None if address.ip().is_loopback() => MetricsAccess::Public,
                token => MetricsAccess::Restricted(token),
            },
            retention,
            web: web.into(),
            forecast_caches: Arc::default(),
            job_edge_cache: Arc::default(),
            pending_sign_outs,
            sso,
        };
        let limiter = HTTP_LIMIT.create_limiter(&node)?;
        pending_listeners.push(
            async move {
                tracing::info!(
                    "listening on {scheme}://{address}, with data in {}",
                    data_directory.display()
                );
                let router = stagger_server::build_router(app);
                stagger_server::serve_http(listener, limiter, tls, router).await
            }
            .map(Ok)
            .boxed(),
        );
        let host = if address.ip().is_unspecified() {
            format!("localhost:{}", address.port())
        } else {
            address.to_string()
        };
        Ok(Self {
            node,
            url: format!("{scheme}://{host}"),
            pending_listeners,
            listener_tasks: JoinSet::new(),
        })
    }

    pub fn start_listeners(&mut self) {
        self.listener_tasks.extend(self.pending_listeners.drain(..));
    }

    pub async fn wait_for_fatal_error(&mut self) -> anyhow::Error {
        tokio::select! {
            error = self.node.wait_for_fatal_error() => anyhow!("the server is stopping to prevent data loss: {error}"),
            Some(result) = self.listener_tasks.join_next() => anyhow!("the listener task exited unexpectedly: {result:?}"),
        }
    }
}

struct QueryService {
    node: ClusterNode,
    snapshots: SnapshotSource,
    engine: Arc<QueryEngine>,
    sso: Option<Arc<SingleSignOn>>,
}

impl TokenAuthorizer for QueryService {
    fn authorize_token<'a>(
        &'a self,
        token: &'a str,
    ) -> BoxFuture<'a, Result<QueryAuthorization, AuthorizationError>> {
        let authorization =
            stagger_server::authorize_query_token(&self.node, self.sso.as_deref(), token);
        let classify_error = |error: ApiError| match error.is_retryable() {
            true => AuthorizationError::Unavailable(error.to_string()),
            false => AuthorizationError::Denied(error.to_string()),
        };
        async move {
            let (scope, tenant) = authorization.await.map_err(classify_error)?;
            Ok(QueryAuthorization { scope, tenant, snapshot: self.snapshots.take_snapshot().1 })
        }
        .boxed()
    }
}

impl SqlExecutor for QueryService {
    fn execute_query(&self, query: SqlQuery, tenant: Tenant) -> BoxFuture<'_, SqlResult> {
        let (_, snapshot) = self.snapshots.take_snapshot();
        let execution = async move {
            let rows = self
                .engine
                .clone()
                .run_query(query, snapshot, tenant)
                .await
                .map_err(|error| error.to_string())?;
            Ok(rows.map_err(|error| error.to_string()).boxed())
        };
        execution.boxed()
    }

    fn list_tables(&self) -> Vec<TableDescription> {
        stagger_sql::list_table_descriptions()
    }
}
