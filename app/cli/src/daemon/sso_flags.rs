use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use openidconnect::{ClientId, ClientSecret, IssuerUrl};
use stagger_model::parse_duration;
use stagger_server::{ClaimNames, ProviderConfig, SingleSignOn, SsoConfig, validate_provider_url};

use crate::network::build_http_client;

const CLIENT_SECRET_VARIABLE: &str = "STAGGER_OIDC_CLIENT_SECRET";
/// Far longer than any provider's secret.
const MAX_CLIENT_SECRET_BYTES: usize = 64 * 1024;
/// The maximum is the lifetime of the session cookie.
const SESSION_LIFETIMES: std::ops::RangeInclusive<Duration> =
    Duration::from_mins(1)..=Duration::from_hours(7 * 24);

#[derive(clap::Args)]
#[command(next_help_heading = "Single sign-on")]
pub struct SsoFlags {
    /// Let users sign in through the OpenID Connect provider with this issuer URL
    #[arg(long, env = "STAGGER_OIDC_ISSUER", value_name = "URL", value_parser = parse_issuer, requires_all = ["oidc_client_id", "oidc_groups"])]
    oidc_issuer: Option<IssuerUrl>,
    /// The client ID that is registered at the provider
    #[arg(long, env = "STAGGER_OIDC_CLIENT_ID", value_name = "ID", requires = "oidc_issuer")]
    oidc_client_id: Option<String>,
    /// A YAML file that maps the provider's groups to grants. It is reloaded when it changes
    #[arg(long, env = "STAGGER_OIDC_GROUPS", value_name = "FILE", requires = "oidc_issuer")]
    oidc_groups: Option<PathBuf>,
    /// A file that contains the client secret [default: the variable STAGGER_OIDC_CLIENT_SECRET, or no secret]
    #[arg(
        long,
        env = "STAGGER_OIDC_CLIENT_SECRET_FILE",
        value_name = "FILE",
        requires = "oidc_issuer"
    )]
    oidc_client_secret_file: Option<PathBuf>,
    /// Verify the provider's certificate with this PEM CA bundle instead of the system trust store
    #[arg(long, env = "STAGGER_OIDC_CA", value_name = "FILE", requires = "oidc_issuer")]
    oidc_ca: Option<PathBuf>,
    /// The scopes to request in addition to openid [default: email,profile, and groups if the provider lists it]
    #[arg(
        long,
        env = "STAGGER_OIDC_SCOPES",
        value_name = "SCOPES",
        value_delimiter = ',',
        requires = "oidc_issuer"
    )]
    oidc_scopes: Option<Vec<String>>,
    /// The claim that lists a user's groups, or a path such as realm_access.roles
    #[arg(long, env = "STAGGER_OIDC_GROUPS_CLAIM", value_name = "CLAIM", default_value = "groups")]
    oidc_groups_claim: String,
    /// The claim that names a user. Users must be unable to edit it [default: email if it is verified, or else sub]
    #[arg(long, env = "STAGGER_OIDC_NAME_CLAIM", value_name = "CLAIM", requires = "oidc_issuer")]
    oidc_name_claim: Option<String>,
    /// The time after which a user must sign in again, which rereads their groups
    #[arg(long, env = "STAGGER_OIDC_SESSION_LIFETIME", value_name = "DURATION", default_value = "12h", value_parser = parse_session_lifetime)]
    oidc_session_lifetime: Duration,
}

fn parse_issuer(text: &str) -> Result<IssuerUrl, String> {
    let issuer = IssuerUrl::new(text.trim().into())
        .map_err(|error| format!("expected a URL, such as https://id.example.com ({error})"))?;
    validate_provider_url(issuer.url()).map(|()| issuer)
}

fn parse_session_lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = parse_duration(text).map_err(|error| error.to_string())?;
    if SESSION_LIFETIMES.contains(&lifetime) {
        Ok(lifetime)
    } else {
        Err(format!("the duration must be between 1m and 7d, but is {text:.100}"))
    }
}

fn read_client_secret(path: Option<&Path>) -> Result<Option<ClientSecret>> {
    let secret = match path {
        None => std::env::var(CLIENT_SECRET_VARIABLE).unwrap_or_default(),
        Some(path) => {
            let description = format!("--oidc-client-secret-file {}", path.display());
            let text = File::open(path)
                .and_then(|file| stagger_jobfile::read_text(file, MAX_CLIENT_SECRET_BYTES))
                .with_context(|| format!("cannot read {description}"))?;
            ensure!(!text.trim().is_empty(), "{description} is empty");
            text
        }
    };
    let secret = secret.trim();
    Ok((!secret.is_empty()).then(|| ClientSecret::new(secret.into())))
}

impl SsoFlags {
    /// Returns `None` if single sign-on is not configured.
    pub fn load_single_sign_on(self) -> Result<Option<SingleSignOn>> {
        let (Some(issuer), Some(client_id), Some(groups_path)) =
            (self.oidc_issuer, self.oidc_client_id, self.oidc_groups)
        else {
            return Ok(None);
        };
        let uses_tls = issuer.url().scheme() == "https";
        let provider = ProviderConfig {
            issuer,
            client_id: ClientId::new(client_id),
            client_secret: read_client_secret(self.oidc_client_secret_file.as_deref())?,
            scopes: self.oidc_scopes,
            http: build_http_client(uses_tls, self.oidc_ca.as_deref(), "--oidc-ca")?,
        };
        let claim_names =
            ClaimNames { user_name: self.oidc_name_claim, groups: self.oidc_groups_claim };
        let session_lifetime = self.oidc_session_lifetime;
        let config = SsoConfig { provider, claim_names, groups_path, session_lifetime };
        Ok(Some(SingleSignOn::from_config(config)?))
    }
}
