//! Loads a server's certificate files, reloads them when they change or on SIGHUP, and reports their expiry.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use stagger_cluster::ClusterNode;
use stagger_model::{ProblemKind, Timestamp};
use tokio::signal::unix::{SignalKind, signal};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ClientConfig;
use x509_certificate::X509Certificate;

use crate::tls::{self, LoadResult, Replaceable};

/// The files are polled, because Kubernetes and certbot replace them through symbolic links, which inotify does not follow.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// ACME clients and cert-manager renew a 90-day certificate 30 days before it expires, so by this time renewal has failed.
const EXPIRY_WARNING_PERIOD: Duration = Duration::from_hours(14 * 24);
/// A shorter-lived certificate is renewed when a third of its validity remains, and is reported when half of that has passed.
const VALIDITY_TO_WARNING_RATIO: u32 = 6;

type InstallFunction = Box<dyn Fn(&[Vec<u8>]) -> LoadResult<()> + Send>;

#[derive(Clone, Copy)]
enum BundleKind {
    /// Expires with its first certificate to expire.
    Chain,
    /// Expires with its last certificate to expire, because a bundle may retain replaced authorities.
    Authorities,
}

struct WatchedCertificate {
    kind: BundleKind,
    /// The certificate file, followed by its key file if it has one.
    paths: Vec<PathBuf>,
    installed_contents: Vec<Vec<u8>>,
    install: InstallFunction,
}

#[derive(Default)]
pub struct CertificateMonitor(Vec<WatchedCertificate>);

impl CertificateMonitor {
    pub fn load_server_certificate(&mut self, chain: &Path, key: &Path) -> io::Result<TlsAcceptor> {
        let parse = |files: &[Vec<u8>]| tls::parse_certified_key(&files[0], &files[1]);
        self.load_value(BundleKind::Chain, &[chain, key], parse).map(tls::create_acceptor)
    }

    pub fn load_peer_authorities(&mut self, path: &Path) -> io::Result<ClientConfig> {
        let parse = |files: &[Vec<u8>]| tls::parse_authorities(&files[0]);
        self.load_value(BundleKind::Authorities, &[path], parse).map(tls::create_peer_config)
    }

    /// Reports the expiry of a certificate that its client reads for each connection.
    pub fn watch_client_certificate(&mut self, path: &Path) -> io::Result<()> {
        let parse = |files: &[Vec<u8>]| tls::parse_certificates(&files[0]).map(Into::into);
        self.load_value::<Vec<_>>(BundleKind::Chain, &[path], parse).map(drop)
    }

    fn load_value<T: Send + Sync + 'static>(
        &mut self,
        kind: BundleKind,
        paths: &[&Path],
        parse: impl Fn(&[Vec<u8>]) -> LoadResult<Arc<T>> + Send + 'static,
    ) -> io::Result<Arc<Replaceable<T>>> {
        let paths = Vec::from_iter(paths.iter().map(PathBuf::from));
        let create_error = |error| io::Error::other(describe_load_error(&paths, error));
        let installed_contents = read_files(&paths).map_err(create_error)?;
        let value = Replaceable::new(parse(&installed_contents).map_err(create_error)?);
        let target = value.clone();
        let install: InstallFunction =
            Box::new(move |files| parse(files).map(|value| target.replace_value(value)));
        self.0.push(WatchedCertificate { kind, paths, installed_contents, install });
        Ok(value)
    }

    pub async fn run_reload_loop(mut self, node: ClusterNode) -> io::Result<Infallible> {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        let mut hangups = signal(SignalKind::hangup())?;
        loop {
            let problems;
            (problems, self) = tokio::task::spawn_blocking(move || {
                (self.reload_files(stagger_system::get_current_time()), self)
            })
            .await?;
            let server = node.get_server_id();
            let problems =
                Vec::from_iter(problems.iter().map(|text| format!("on server {server}, {text}")));
            if node.problems.replace_problems(ProblemKind::CertificateExpiring, problems.clone()) {
                problems.iter().for_each(|problem| tracing::warn!("{problem}"));
            }
            tokio::time::timeout(POLL_INTERVAL, hangups.recv()).await.ok();
        }
    }

    /// Returns the problems.
    fn reload_files(&mut self, now: Timestamp) -> Vec<String> {
        let problems = self.0.iter_mut().flat_map(|certificate| {
            let reload_problem = certificate.reload_files().err().map(|error| {
                let error = describe_load_error(&certificate.paths, error);
                format!(
                    "{error}: the previous certificate remains in use until the files are valid"
                )
            });
            [reload_problem, certificate.describe_expiry(now)]
        });
        problems.flatten().collect()
    }
}

impl WatchedCertificate {
    fn reload_files(&mut self) -> LoadResult<()> {
        let contents = read_files(&self.paths)?;
        if contents != self.installed_contents {
            (self.install)(&contents)?;
            self.installed_contents = contents;
            tracing::info!("reloaded the certificate {}", self.paths[0].display());
        }
        Ok(())
    }

    fn describe_expiry(&self, now: Timestamp) -> Option<String> {
        let certificates = tls::parse_certificates(&self.installed_contents[0]).ok()?;
        let expiries = certificates.iter().filter_map(|der| {
            let certificate = X509Certificate::from_der(der).ok()?;
            let [valid_from, expires_at] =
                [certificate.validity_not_before(), certificate.validity_not_after()]
                    .map(|time| Timestamp::from_seconds(time.timestamp()));
            Some((expires_at, compute_warning_time(valid_from, expires_at) <= now))
        });
        let (expires_at, is_expiring) = match self.kind {
            BundleKind::Chain => expiries.filter(|&(_, is_expiring)| is_expiring).min(),
            BundleKind::Authorities => expiries.max(),
        }?;
        is_expiring.then(|| {
            format!(
                "the certificate {} {} at {expires_at}: replace the file, which needs no restart",
                self.paths[0].display(),
                if expires_at <= now { "expired" } else { "expires" }
            )
        })
    }
}

fn compute_warning_time(valid_from: Timestamp, expires_at: Timestamp) -> Timestamp {
    let validity = expires_at.get_duration_since(valid_from);
    expires_at - EXPIRY_WARNING_PERIOD.min(validity / VALIDITY_TO_WARNING_RATIO)
}

fn read_files(paths: &[PathBuf]) -> LoadResult<Vec<Vec<u8>>> {
    Ok(paths.iter().map(fs::read).collect::<io::Result<_>>()?)
}

fn describe_load_error(paths: &[PathBuf], error: impl std::fmt::Display) -> String {
    let paths = Vec::from_iter(paths.iter().map(|path| path.display().to_string()));
    format!("cannot load TLS file {}: {error}", paths.join(" with key "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scales_warning_period_with_validity() {
        let warning_hours = [24, 6 * 24, 90 * 24, 365 * 24].map(|validity_hours| {
            let expires_at = Timestamp::from_seconds(validity_hours * 3_600);
            let warning_time = compute_warning_time(Timestamp::default(), expires_at);
            expires_at.get_duration_since(warning_time).as_secs() / 3_600
        });
        assert_eq!(warning_hours, [4, 24, 14 * 24, 14 * 24]);
    }
}
