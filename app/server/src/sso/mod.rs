//! Single sign-on through OpenID Connect.
//!
//! The identity provider is contacted only during a sign-in, which stores a [`UserSession`] in the replicated state. The
//! session's cookie and CLI credential are derived from its ID, as those of a token are, so they have a fixed size.

mod claims;
mod group_map;
mod groups_file;
mod http_client;
mod provider;
mod redemption_limit;

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use openidconnect::AuthorizationCode;
use openidconnect::url::Url;
use stagger_cluster::ClusterNode;
use stagger_model::{Grant, ProblemKind};
use stagger_operations::list_unknown_teams;
use stagger_state::{ProviderAccount, ReplicatedState, UserSession};
use stagger_system::get_current_time;

pub use claims::ClaimNames;
pub use http_client::validate_provider_url;
pub(crate) use provider::AuthorizationSecrets;
pub use provider::ProviderConfig;
pub(crate) use redemption_limit::ClientAddress;

use crate::error::ApiError;
use groups_file::GroupsFile;
use provider::IdentityProvider;

/// Bounds the length of a problem in `stagger status`.
const MAX_LISTED_TEAMS: usize = 10;
/// A check reads only memory, so a problem can appear in `stagger status` almost at once.
const PROBLEM_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub struct SsoConfig {
    pub provider: ProviderConfig,
    pub claim_names: ClaimNames,
    pub groups_path: PathBuf,
    pub session_lifetime: Duration,
}

pub struct SingleSignOn {
    provider: IdentityProvider,
    claim_names: ClaimNames,
    groups_file: GroupsFile,
    session_lifetime: Duration,
}

impl SingleSignOn {
    /// Reads the groups file. It does not contact the provider, so that a server starts during the provider's outage.
    pub fn from_config(config: SsoConfig) -> io::Result<Self> {
        Ok(Self {
            provider: IdentityProvider::new(config.provider),
            claim_names: config.claim_names,
            groups_file: GroupsFile::load_file(config.groups_path)?,
            session_lifetime: config.session_lifetime,
        })
    }

    /// Reloads the groups file, and reports configuration errors. It also fetches the provider's metadata once, so that a wrong issuer is logged at startup.
    pub async fn run_monitor(self: Arc<Self>, node: ClusterNode) -> Infallible {
        let discovery = self.provider.get_metadata(Duration::ZERO);
        let reload_loop = self.groups_file.run_reload_loop(&node);
        tokio::join!(discovery, reload_loop, self.run_problem_loop(&node)).1
    }

    async fn run_problem_loop(&self, node: &ClusterNode) -> Infallible {
        loop {
            let server_id = node.get_server_id();
            let problems = self.list_problems().into_iter();
            let problems = problems.map(|problem| format!("on server {server_id}, {problem}"));
            node.problems.replace_problems(ProblemKind::SsoMisconfigured, problems);
            tokio::time::sleep(PROBLEM_CHECK_INTERVAL).await;
        }
    }

    /// Returns the provider's URL to which the browser must navigate.
    pub(crate) async fn start_sign_in(
        &self,
        secrets: &AuthorizationSecrets,
        switches_account: bool,
    ) -> Result<Url, ApiError> {
        self.provider.build_authorization_url(secrets, switches_account).await
    }

    /// Redeems `code`, and returns the session to create.
    pub(crate) async fn finish_sign_in(
        &self,
        secrets: &AuthorizationSecrets,
        code: AuthorizationCode,
        client_address: ClientAddress,
    ) -> Result<UserSession, ApiError> {
        let is_complete = |claims: &_| self.claim_names.has_name_and_groups(claims);
        let claim_sets =
            self.provider.redeem_code(secrets, code, client_address, is_complete).await?;
        let user = self.claim_names.read_user_name(&claim_sets)?;
        let groups = self.claim_names.read_groups(&user, &claim_sets)?;
        let groups = self.groups_file.get_map().select_mapped_groups(&user, &groups)?;
        let subject = claims::read_subject(&claim_sets)?;
        let account = ProviderAccount { issuer: self.provider.get_issuer().into(), subject };
        let expires_at = get_current_time() + self.session_lifetime;
        Ok(UserSession { user, groups, expires_at, account })
    }

    /// Applies the current groups file to `session`. Fails if that leaves the user no valid grant.
    pub(crate) fn derive_grant(&self, session: &UserSession) -> Result<Grant, ApiError> {
        // The groups file describes only the groups of the current provider.
        if session.account.issuer != self.provider.get_issuer() {
            return Err(ApiError::from_unauthenticated(
                "the session belongs to another --oidc-issuer: sign in again",
            ));
        }
        let grant = self.groups_file.get_map().build_grant(&session.user, &session.groups);
        let grant = grant.map_err(|_| {
            ApiError::from_suspended_session(
                "the session is suspended, because the groups file gives its groups no valid grant: ask an administrator to correct the file, which resumes the session, or run `stagger login` if your groups have changed",
            )
        })?;
        Ok(Grant { expires_at: Some(session.expires_at), ..grant })
    }

    /// Lists the configuration errors of this server that affect every user.
    fn list_problems(&self) -> Vec<String> {
        let mut problems = self.provider.list_configuration_errors();
        if !self.groups_file.get_map().has_grants() {
            problems.push("the groups file has no grants, so all sessions are suspended: add grants to the file of --oidc-groups".into());
        }
        problems
    }

    /// Describes the teams of the groups file that do not exist in `state`. It visits every job.
    pub(crate) fn describe_unknown_teams(&self, state: &ReplicatedState) -> Option<String> {
        let map = self.groups_file.get_map();
        let teams = list_unknown_teams(state, map.list_teams());
        let names = Vec::from_iter(teams.iter().take(MAX_LISTED_TEAMS).map(|team| team.as_str()));
        let suffix = match teams.len() - names.len() {
            0 => String::new(),
            omitted_count => format!(", and {omitted_count} more"),
        };
        (!teams.is_empty()).then(|| format!(
            "the groups file names teams that have no job, pool or token ({}{suffix}): check the spelling",
            names.join(", ")
        ))
    }
}

#[cfg(test)]
mod tests {
    use openidconnect::{ClientId, IssuerUrl};

    use super::*;

    #[test]
    #[expect(deprecated, reason = "the ring provider requires only gcc to build")]
    fn gives_no_grant_to_session_of_other_issuer() {
        tokio_rustls::rustls::crypto::ring::default_provider().install_default().ok();
        let groups_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&groups_file, "on-call: read:*").unwrap();
        let provider = ProviderConfig {
            issuer: IssuerUrl::new("http://127.0.0.1:1".into()).unwrap(),
            client_id: ClientId::new("stagger".into()),
            client_secret: None,
            scopes: None,
            http: reqwest::Client::builder().tls_certs_only([]).build().unwrap(),
        };
        let sso = SingleSignOn::from_config(SsoConfig {
            provider,
            claim_names: ClaimNames { user_name: None, groups: "groups".into() },
            groups_path: groups_file.path().into(),
            session_lifetime: Duration::from_hours(1),
        })
        .unwrap();
        for (issuer, expected) in [("http://127.0.0.1:1", true), ("http://127.0.0.1:2", false)] {
            let session = UserSession {
                user: "user:operator".into(),
                groups: vec!["on-call".into()],
                expires_at: get_current_time(),
                account: ProviderAccount { issuer: issuer.into(), subject: "operator".into() },
            };
            assert_eq!(sso.derive_grant(&session).is_ok(), expected, "{issuer}");
        }
    }
}
