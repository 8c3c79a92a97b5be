use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use reqwest::Url;
use stagger_bus::{MessageBus, NatsOptions, TokenSecret};
use stagger_cluster::validate_address;
use stagger_model::kubernetes::ServiceAccount;
use stagger_model::{WorkerLabels, parse_duration};
use stagger_worker::{ExecutorConfig, MAX_SLOTS, Worker, WorkerDataDirectory};

use super::notification_flags::NotificationFlags;
use super::sso_flags::SsoFlags;
use super::{SUPERVISOR_COMMAND, build_self_command};
use crate::local;
use crate::network::{TransportFlags, is_loopback};

/// A shorter lease would expire during a failover.
const MIN_LEASE: Duration = Duration::from_secs(1);
const DEFAULT_PROCESS_SLOTS: u32 = 8;
const DEFAULT_KUBERNETES_SLOTS: u32 = 1_000;
const MIN_HISTORY_AGE: Duration = Duration::from_secs(3600);
const MAX_DURATION: Duration = Duration::from_secs(24 * 3600);

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ServerFlags {
    /// The listen address for the HTTP API, metrics and Raft
    #[arg(long, env = "STAGGER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:7400", value_parser = validate_address)]
    pub listen: String,
    /// An additional host name at which the web UI is served without TLS, such as a proxy's host name
    #[arg(long, env = "STAGGER_WEB_HOST", value_name = "NAME", value_delimiter = ',')]
    pub web_host: Vec<String>,
    /// Also serve SQL over the PostgreSQL protocol on this address. The password is a token
    #[arg(long, env = "STAGGER_SQL_LISTEN", value_name = "ADDR", value_parser = validate_address)]
    pub sql_listen: Option<String>,
    /// Delete local history older than this duration. An archive retains it
    #[arg(long, env = "STAGGER_HISTORY_AGE", value_name = "DURATION", default_value = "400d", value_parser = parse_history_age)]
    pub history_age: Duration,
    /// Delete the oldest history when its total size exceeds this limit
    #[arg(long, env = "STAGGER_HISTORY_SIZE", value_name = "MIB", default_value_t = 10_240, value_parser = clap::value_parser!(u32).range(1..))]
    pub history_size: u32,
    /// Copy snapshots, history and task logs to a directory, or to an s3://, gs:// or az:// URL
    #[arg(long, env = "STAGGER_ARCHIVE", value_name = "URL")]
    pub archive: Option<String>,
    /// Delete archived task logs older than this duration
    #[arg(long, env = "STAGGER_ARCHIVE_LOG_AGE", value_name = "DURATION", default_value = "400d", value_parser = parse_history_age)]
    pub archive_log_age: Duration,
    /// The time without a heartbeat after which a worker's attempts are marked as lost
    #[arg(long, env = "STAGGER_LEASE", value_name = "DURATION", default_value = "60s", value_parser = parse_bounded_duration)]
    pub lease: Duration,
    /// The timeout of a SQL query
    #[arg(long, env = "STAGGER_QUERY_TIMEOUT", value_name = "DURATION", default_value = "60s", value_parser = parse_bounded_duration)]
    pub query_timeout: Duration,
    /// The memory limit of a SQL query. Up to six queries run concurrently
    #[arg(long, env = "STAGGER_QUERY_MEMORY", value_name = "MIB", default_value_t = 1024)]
    pub query_memory: u32,
    /// Serve TLS with this PEM certificate chain, and connect to the other servers with TLS. It is reloaded when it changes
    #[arg(long, env = "STAGGER_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key for --tls-cert
    #[arg(long, env = "STAGGER_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    #[command(flatten)]
    pub trust: TransportFlags,
    #[command(flatten)]
    pub sso: SsoFlags,
    #[command(flatten)]
    pub notifications: NotificationFlags,
}

fn parse_history_age(text: &str) -> Result<Duration, String> {
    let age = parse_duration(text).map_err(|error| error.to_string())?;
    // The minimum rejects `12m`, which is more likely to be intended as months than as minutes.
    if age >= MIN_HISTORY_AGE {
        Ok(age)
    } else {
        Err(format!(
            "the duration must be at least 1h, but is {text:.100}; specify long durations in days, such as 365d"
        ))
    }
}

fn parse_bounded_duration(text: &str) -> Result<Duration, String> {
    let duration = parse_duration(text).map_err(|error| error.to_string())?;
    if (MIN_LEASE..=MAX_DURATION).contains(&duration) {
        Ok(duration)
    } else {
        Err(format!("the duration must be between 1s and 24h, but is {text:.100}"))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "NATS")]
pub struct NatsFlags {
    /// A NATS credentials file. Alternatively, include a user and password in the URL
    #[arg(long, env = "STAGGER_NATS_CREDS", value_name = "FILE")]
    nats_creds: Option<PathBuf>,
    /// Require TLS for NATS, and verify the server certificate with this PEM CA bundle
    #[arg(long, env = "STAGGER_NATS_CA", value_name = "FILE")]
    nats_ca: Option<PathBuf>,
    /// A PEM client certificate for NATS
    #[arg(long, env = "STAGGER_NATS_CERT", value_name = "FILE", requires = "nats_key")]
    pub nats_cert: Option<PathBuf>,
    /// The PEM private key for --nats-cert
    #[arg(long, env = "STAGGER_NATS_KEY", value_name = "FILE", requires = "nats_cert")]
    nats_key: Option<PathBuf>,
    /// Allow connecting to NATS at a non-loopback address without TLS, for networks that are encrypted by another layer
    #[arg(long, env = "STAGGER_ALLOW_PLAIN_NATS", value_parser = clap::builder::BoolishValueParser::new())]
    allow_plain_nats: bool,
}

impl NatsFlags {
    pub fn into_options(self, urls: String) -> Result<NatsOptions> {
        if self.nats_ca.is_none() && !self.allow_plain_nats {
            urls.split(',').map(str::trim).try_for_each(require_secure_nats_url)?;
        }
        // Each of these makes the client use TLS for every server, including an advertised one.
        let requires_tls = self.nats_ca.is_some()
            || self.nats_cert.is_some()
            || urls.split(',').any(|url| url.trim().starts_with("tls://"));
        Ok(NatsOptions {
            // A server at a loopback address may advertise a non-loopback address.
            ignores_advertised_servers: !requires_tls && !self.allow_plain_nats,
            urls,
            credentials: self.nats_creds,
            ca_certificate: self.nats_ca,
            identity: self.nats_cert.zip(self.nats_key),
        })
    }
}

/// Accepts an invalid `url`, which the NATS client rejects with a more specific error.
fn require_secure_nats_url(url: &str) -> Result<()> {
    let default_scheme = if url.contains("://") { "" } else { "nats://" };
    match Url::parse(&format!("{default_scheme}{url}")) {
        Ok(url) if url.scheme() != "tls" && !is_loopback(&url) => bail!(
            "the NATS host {} is not a loopback address, so credentials and messages would be sent without TLS: use a tls:// URL or --nats-ca, \
             or pass --allow-plain-nats if the network is encrypted by another layer",
            url.host_str().unwrap_or_default()
        ),
        _ => Ok(()),
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Worker")]
pub struct WorkerFlags {
    /// The maximum number of concurrent tasks [default: 8, or 1000 for a worker that runs only Kubernetes Jobs]
    #[arg(long, env = "STAGGER_SLOTS", value_name = "N", value_parser = clap::value_parser!(u32).range(0..=i64::from(MAX_SLOTS)))]
    slots: Option<u32>,
    /// Run Kubernetes Jobs in this namespace with this service account. ACCOUNT defaults to `default`, and `*` allows any account
    #[arg(
        long,
        env = "STAGGER_KUBERNETES",
        value_name = "NAMESPACE[/ACCOUNT]",
        value_delimiter = ','
    )]
    kubernetes: Vec<ServiceAccount>,
    /// A label that a job's `worker` key can match. The label `host` defaults to the host name
    #[arg(long, env = "STAGGER_LABEL", value_name = "K=V", value_delimiter = ',', value_parser = parse_key_value)]
    label: Vec<(String, String)>,
}

pub fn parse_key_value(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| {
        format!(
            "expected KEY=VALUE, such as zone=eu, but the argument of {} bytes has {}",
            text.len(),
            if text.contains('=') { "an empty key" } else { "no `=`" }
        )
    })
}

impl WorkerFlags {
    /// Returns false if a task process could read the worker's Kubernetes credentials, and so bypass the account allowlist.
    pub fn is_process_execution_safe(&self) -> bool {
        self.kubernetes.is_empty()
    }

    pub fn build_worker(
        self,
        runs_processes: bool,
        data_directory: WorkerDataDirectory,
        bus: MessageBus,
        secret: &TokenSecret,
        working_directory: PathBuf,
    ) -> Result<Worker> {
        let labels: WorkerLabels =
            [("host".into(), local::get_hostname()?)].into_iter().chain(self.label).collect();
        let slots = self.slots.unwrap_or(if runs_processes {
            DEFAULT_PROCESS_SLOTS
        } else {
            DEFAULT_KUBERNETES_SLOTS
        });
        let executors = ExecutorConfig {
            runs_processes,
            supervisor_command: build_self_command(SUPERVISOR_COMMAND),
            working_directory,
            kubernetes_accounts: self.kubernetes,
        };
        // With both keys, the worker of `stagger up` would receive each message twice.
        let key = secret.without_previous().derive_cipher();
        Ok(Worker { data_directory, bus, key, slots, labels, executors })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_options(
        urls: &str,
        nats_ca: Option<&str>,
        allow_plain_nats: bool,
    ) -> Result<NatsOptions> {
        let (nats_creds, nats_cert, nats_key) = (None, None, None);
        let nats_ca = nats_ca.map(Into::into);
        let flags = NatsFlags { nats_creds, nats_ca, nats_cert, nats_key, allow_plain_nats };
        flags.into_options(urls.into())
    }

    #[test]
    fn uses_advertised_nats_servers_only_with_tls_or_flag() {
        for (urls, nats_ca, allow_plain_nats, is_ignored) in [
            ("nats://127.0.0.1:4222, localhost", None, false, true),
            ("nats://127.0.0.1:4222", None, true, false),
            ("nats://127.0.0.1:4222", Some("ca.pem"), false, false),
            ("nats://127.0.0.1:4222, tls://localhost", None, false, false),
        ] {
            let options = build_options(urls, nats_ca, allow_plain_nats).unwrap();
            assert_eq!(options.ignores_advertised_servers, is_ignored, "{options:?}");
        }
    }

    #[test]
    fn requires_tls_for_every_non_loopback_nats_url() {
        let is_accepted = |urls: &str, nats_ca: Option<&str>, allow_plain_nats| {
            build_options(urls, nats_ca, allow_plain_nats).is_ok()
        };
        for urls in ["nats://u:p@127.0.0.2:4222", "localhost:4222, [::1]", "tls://nats.example"] {
            assert!(is_accepted(urls, None, false), "{urls}");
        }
        for urls in ["nats.example:4222", "tls://a.example,nats://u:p@b.example"] {
            assert!(!is_accepted(urls, None, false), "{urls}");
            assert!(is_accepted(urls, Some("ca.pem"), false) && is_accepted(urls, None, true));
        }
    }
}
