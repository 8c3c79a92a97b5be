//! The server's flags for sending notifications.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::Url;
use stagger_cluster::{NotificationSender, SmtpConfig, SmtpRelay, SmtpSecurity};
use stagger_model::DeliveryEndpoint;

use crate::network::is_loopback;

/// Far longer than any password or CA bundle.
const MAX_FILE_BYTES: usize = 1024 * 1024;
/// The ports for message submission of RFC 8314.
const IMPLICIT_TLS_PORT: u16 = 465;
const STARTTLS_PORT: u16 = 587;

#[derive(clap::Args)]
#[command(next_help_heading = "Notifications")]
pub struct NotificationFlags {
    /// Discard notifications instead of sending them, as in a restore drill. Set it on every server
    #[arg(long, env = "STAGGER_NO_NOTIFICATIONS")]
    no_notifications: bool,
    /// The URL at which users open the web UI, for links in notifications [default: this server's address]
    #[arg(long, env = "STAGGER_PUBLIC_URL", value_name = "URL", value_parser = parse_public_url)]
    pub public_url: Option<Url>,
    /// The directory in which the file TEAM/NAME contains the address for `{ secret: NAME }` in `notify`
    #[arg(long, env = "STAGGER_SECRETS_DIR", value_name = "DIR")]
    secrets_dir: Option<PathBuf>,
    /// The endpoint of PagerDuty's Events API v2. An EU account uses the host events.eu.pagerduty.com
    #[arg(long, env = "STAGGER_PAGERDUTY_URL", value_name = "URL", default_value = "https://events.pagerduty.com/v2/enqueue", value_parser = DeliveryEndpoint::parse_url)]
    pagerduty_url: Url,
    /// Send e-mail through smtp://HOST[:587], which uses STARTTLS, or through smtps://HOST[:465]
    #[arg(long, env = "STAGGER_SMTP_URL", value_name = "URL", requires = "smtp_from")]
    smtp_url: Option<String>,
    /// The sender of e-mail, as ADDRESS or "NAME <ADDRESS>"
    #[arg(long, env = "STAGGER_SMTP_FROM", value_name = "ADDRESS", requires = "smtp_url")]
    smtp_from: Option<String>,
    /// The user name for the SMTP server
    #[arg(long, env = "STAGGER_SMTP_USER", value_name = "NAME", requires_all = ["smtp_url", "smtp_password_file"])]
    smtp_user: Option<String>,
    /// A file that contains the password of --smtp-user
    #[arg(long, env = "STAGGER_SMTP_PASSWORD_FILE", value_name = "FILE", requires = "smtp_user")]
    smtp_password_file: Option<PathBuf>,
    /// Require TLS for SMTP, and verify the server certificate with this PEM CA bundle instead of the system trust store
    #[arg(long, env = "STAGGER_SMTP_CA", value_name = "FILE", requires = "smtp_url")]
    smtp_ca: Option<PathBuf>,
    /// Send to an smtp:// server at a non-loopback address without TLS, for networks that are encrypted by another layer
    #[arg(long, env = "STAGGER_ALLOW_PLAIN_SMTP", value_parser = clap::builder::BoolishValueParser::new())]
    allow_plain_smtp: bool,
}

fn parse_public_url(text: &str) -> Result<Url, String> {
    // The web UI's paths are absolute, so it cannot be served under a prefix.
    let is_origin = |url: &Url| url.as_str() == format!("{}/", url.origin().ascii_serialization());
    (Url::parse(text).ok())
        .filter(|url| matches!(url.scheme(), "http" | "https") && is_origin(url))
        .ok_or_else(|| "expected a URL without a path, such as https://stagger.example.com".into())
}

fn read_file(flag: &str, path: &Path) -> Result<String> {
    let text = std::fs::File::open(path)
        .and_then(|file| stagger_jobfile::read_text(file, MAX_FILE_BYTES))
        .with_context(|| format!("cannot read {flag} {}", path.display()))?;
    ensure!(!text.trim().is_empty(), "{flag} {} is empty", path.display());
    Ok(text.trim_end_matches(['\r', '\n']).into())
}

impl NotificationFlags {
    /// Returns `None` under `--no-notifications`. Links use `server_url` unless `--public-url` is set.
    pub fn load_sender(&self, server_url: &str) -> Result<Option<NotificationSender>> {
        if self.no_notifications {
            return Ok(None);
        }
        if let Some(path) = &self.secrets_dir {
            ensure!(path.is_dir(), "--secrets-dir {} is not a directory", path.display());
        }
        let smtp_relay = self.load_smtp_config()?.map(SmtpRelay::from_config).transpose();
        let public_url = self.public_url.as_ref().map_or(server_url, Url::as_str);
        Ok(Some(NotificationSender {
            public_url: public_url.trim_end_matches('/').into(),
            secrets_directory: self.secrets_dir.clone(),
            pagerduty_url: self.pagerduty_url.clone(),
            smtp_relay: smtp_relay.map_err(|error| anyhow!(error))?,
        }))
    }

    fn load_smtp_config(&self) -> Result<Option<SmtpConfig>> {
        let (Some(url), Some(from)) = (&self.smtp_url, &self.smtp_from) else { return Ok(None) };
        // The message omits the URL, because it may contain a password.
        let url = Url::parse(url).ok().filter(|url| {
            let has_only_address = !url.authority().contains('@') && url.query().is_none();
            matches!(url.scheme(), "smtp" | "smtps") && url.has_host() && has_only_address
        });
        let url = url.context(
            "invalid --smtp-url: expected smtp://HOST[:PORT] or smtps://HOST[:PORT], with any credentials in --smtp-user and --smtp-password-file",
        )?;
        let allows_plain = self.smtp_ca.is_none() && (self.allow_plain_smtp || is_loopback(&url));
        let (security, default_port) = match url.scheme() {
            "smtps" => (SmtpSecurity::ImplicitTls, IMPLICIT_TLS_PORT),
            _ if allows_plain => (SmtpSecurity::Plain, STARTTLS_PORT),
            _ => (SmtpSecurity::StartTls, STARTTLS_PORT),
        };
        let read_optional_file = |flag, path: &Option<PathBuf>| {
            path.as_deref().map(|path| read_file(flag, path)).transpose()
        };
        let password = read_optional_file("--smtp-password-file", &self.smtp_password_file)?;
        Ok(Some(SmtpConfig {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(),
            port: url.port().unwrap_or(default_port),
            security,
            ca_bundle: read_optional_file("--smtp-ca", &self.smtp_ca)?.map(String::into_bytes),
            credentials: self.smtp_user.clone().zip(password),
            from: from.clone(),
        }))
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn requires_tls_for_smtp_except_at_loopback_address() {
        let load_config = |arguments: &str| {
            let command_line = format!("server --smtp-from a@example.com --smtp-url {arguments}");
            let command = NotificationFlags::augment_args(Command::new("server"));
            let matches = command.try_get_matches_from(command_line.split(' ')).unwrap();
            let config = NotificationFlags::from_arg_matches(&matches).unwrap().load_smtp_config();
            config.ok().flatten().map(|config| (config.security, config.port))
        };
        for (arguments, expected) in [
            ("smtp://mail.example.com", Some((SmtpSecurity::StartTls, 587))),
            ("smtp://mail.example.com:25 --allow-plain-smtp", Some((SmtpSecurity::Plain, 25))),
            ("smtp://[::1]:25", Some((SmtpSecurity::Plain, 25))),
            ("smtps://localhost --allow-plain-smtp", Some((SmtpSecurity::ImplicitTls, 465))),
            ("smtp://user:password@mail.example.com", None),
            ("mail.example.com:587", None),
        ] {
            assert_eq!(load_config(arguments), expected, "{arguments}");
        }
    }
}
