//! Builds the HTTP client for Stagger servers, and prevents tokens from being sent over the network without TLS.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::{Certificate, ClientBuilder, Url};
use stagger_server::CertificateMonitor;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// Shorter than a server's idle timeout, so that no request is sent on a connection that the server is closing.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct TransportFlags {
    /// Verify server certificates with this PEM CA bundle instead of the system trust store
    #[arg(long, env = "STAGGER_TLS_CA", value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Allow sending tokens without TLS, for networks that are encrypted by another layer
    #[arg(long, env = "STAGGER_ALLOW_PLAIN_HTTP", value_parser = clap::builder::BoolishValueParser::new())]
    pub allow_plain_http: bool,
}

pub fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

impl TransportFlags {
    /// Fails if a token would be sent to `url` unencrypted. `remedy` is the error message's instruction for enabling TLS.
    pub fn require_secure_transport(&self, url: &Url, remedy: &str) -> Result<()> {
        if url.scheme() != "https" && !is_loopback(url) && !self.allow_plain_http {
            bail!(
                "{} is not a loopback address, so the token would be sent without TLS: {remedy}, \
                 or pass --allow-plain-http if the network is encrypted by another layer",
                url.authority()
            );
        }
        Ok(())
    }

    pub fn build_http_client(&self, uses_tls: bool) -> Result<reqwest::Client> {
        build_http_client(uses_tls, self.tls_ca.as_deref(), "--tls-ca")
    }

    /// Builds the client for Raft, which never uses a proxy. `HTTPS_PROXY` is meant for webhooks and the archive.
    pub fn build_peer_client(
        &self,
        uses_tls: bool,
        certificates: &mut CertificateMonitor,
    ) -> Result<reqwest::Client> {
        let mut builder = create_client_builder(uses_tls).no_proxy();
        if let Some(path) = self.tls_ca.as_ref().filter(|_| uses_tls) {
            builder = builder.tls_backend_preconfigured(certificates.load_peer_authorities(path)?);
        }
        Ok(builder.build()?)
    }
}

/// The bundle at `ca_path`, which is the value of `ca_flag`, replaces the system trust store.
pub fn build_http_client(
    uses_tls: bool,
    ca_path: Option<&Path>,
    ca_flag: &str,
) -> Result<reqwest::Client> {
    let mut builder = create_client_builder(uses_tls);
    if let Some(path) = ca_path {
        let pem = std::fs::read(path)
            .with_context(|| format!("cannot read {ca_flag} file {}", path.display()))?;
        let certificates = Certificate::from_pem_bundle(&pem)?;
        ensure!(
            !certificates.is_empty(),
            "{ca_flag} file {} has no PEM certificate",
            path.display()
        );
        builder = builder.tls_certs_only(certificates);
    }
    Ok(builder.build()?)
}

fn create_client_builder(uses_tls: bool) -> ClientBuilder {
    let builder = reqwest::Client::builder()
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(POOL_IDLE_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    // Without TLS, bypass proxies, which could read the token, and skip loading the system certificates, which is slow.
    if uses_tls { builder } else { builder.no_proxy().tls_certs_only([]) }
}
