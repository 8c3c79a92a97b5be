//! Authentication and authorization. Every API handler takes an [`AuthorizedCaller`] or a [`Principal`].

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::time::Duration;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use aide::operation::ParamLocation;
use axum::extract::{FromRequestParts, OriginalUri};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use schemars::json_schema;
use stagger_admission::Tenant;
use stagger_api::IDEMPOTENCY_KEY;
use stagger_bus::TokenSecret;
use stagger_cluster::{ClusterError, ClusterNode};
use stagger_model::{Grant, JobName, Role, Team, TeamScope, TokenId};
use stagger_state::{BrowserSession, ChangeOutcome, ChangeRequest, UserSession};

use crate::error::ApiError;
use crate::extract::describe_parameters;
use crate::listen::RequestAdmission;
use crate::operation::IdempotentOperation;
use crate::operation_identity::OperationIdentity;
use crate::origin::get_header;
use crate::session::{VerifiedTicket, authenticate_cookie};
use crate::sso::SingleSignOn;
use crate::state::AppState;

/// Marks a token from `stagger login`, so that its rejection names the right remedy after its session has been deleted.
const LOGIN_TOKEN_PREFIX: &str = "stg_login_";
/// The time for which a browser's request waits for a disconnected server to find a leader. It is short, because a browser has
/// only six connections, and the web UI repeats its requests.
const BROWSER_GRACE_PERIOD: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PrincipalKind {
    Token,
    /// A person who has signed in through the identity provider.
    User,
}

impl fmt::Display for PrincipalKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Token => "token",
            Self::User => "user",
        })
    }
}

/// An authenticated client.
pub(crate) struct Principal {
    /// The ID of the token, or of the user's session.
    pub id: TokenId,
    pub kind: PrincipalKind,
    pub grant: Grant,
    /// The current or previous root token, whichever authenticated the client. The client's tickets must end with it.
    pub root: TokenSecret,
    /// Set if the client authenticated with a sign-in link or a session cookie instead of the token.
    pub session: Option<BrowserSession>,
    has_caught_up: bool,
    idempotency_key: Option<Vec<u8>>,
}

/// The role that a route requires.
pub(crate) trait RequiredRole {
    const ROLE: Role;
    /// The role that the caller must have for a team in order to act on that team.
    const TEAM_ROLE: Role = Self::ROLE;
    const ACCEPTS_IDEMPOTENCY_KEY: bool = true;
}

pub(crate) enum ReadRole {}
/// A write request whose dry run requires only the role `read`. The handler checks the role of any other request.
pub(crate) enum DryRunRole {}
pub(crate) enum OperateRole {}
pub(crate) enum DeployRole {}
pub(crate) enum AdminRole {}

impl RequiredRole for ReadRole {
    const ROLE: Role = Role::Read;
    const ACCEPTS_IDEMPOTENCY_KEY: bool = false;
}

impl RequiredRole for DryRunRole {
    const ROLE: Role = Role::Read;
    const TEAM_ROLE: Role = Role::Deploy;
}

impl RequiredRole for OperateRole {
    const ROLE: Role = Role::Operate;
}

impl RequiredRole for DeployRole {
    const ROLE: Role = Role::Deploy;
}

impl RequiredRole for AdminRole {
    const ROLE: Role = Role::Admin;
}

/// A principal whose role includes `R::ROLE`. Extraction waits until this server has caught up with the leader.
pub(crate) struct AuthorizedCaller<R> {
    pub node: ClusterNode,
    principal: Principal,
    required_role: PhantomData<fn() -> R>,
}

pub(crate) type ReadCaller = AuthorizedCaller<ReadRole>;
pub(crate) type DryRunCaller = AuthorizedCaller<DryRunRole>;
pub(crate) type OperateCaller = AuthorizedCaller<OperateRole>;
pub(crate) type DeployCaller = AuthorizedCaller<DeployRole>;
pub(crate) type AdminCaller = AuthorizedCaller<AdminRole>;

/// Authorizes `token` for a non-HTTP client, and returns the scope and the tenant of its queries.
pub async fn authorize_query_token(
    node: &ClusterNode,
    sso: Option<&SingleSignOn>,
    token: &str,
) -> Result<(TeamScope, Tenant), ApiError> {
    let principal = Principal::from_token(node, sso, token).await?;
    let caller = ReadCaller::authorize_principal(node, principal).await?;
    Ok((caller.get_scope(), caller.get_tenant()))
}

pub(crate) fn get_bearer_token(parts: &Parts) -> Option<&str> {
    let (scheme, token) = get_header(parts, AUTHORIZATION.as_str())?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token)
}

pub(crate) fn derive_login_token(root: &TokenSecret, session: TokenId) -> String {
    format!("{LOGIN_TOKEN_PREFIX}{}", root.derive_token(session).expose_secret())
}

/// Returns the ID of `token`, and the root token from which it is derived.
pub(crate) fn verify_token(
    node: &ClusterNode,
    token: &str,
) -> Result<(TokenId, TokenSecret), ApiError> {
    let find_root = |token: TokenSecret| {
        let (id, mut roots) = (token.get_token_id(), node.get_secret().iter_generations());
        Some((id, roots.find(|root| root.derive_token(id).matches_secret(&token))?))
    };
    let token = token.strip_prefix(LOGIN_TOKEN_PREFIX).unwrap_or(token);
    token.parse().ok().and_then(find_root).ok_or_else(|| {
        ApiError::from_unauthenticated("invalid token for this cluster: check STAGGER_TOKEN")
    })
}

/// Looks up the grant of `id` in the local state.
pub(crate) fn find_valid_grant(
    node: &ClusterNode,
    sso: Option<&SingleSignOn>,
    id: TokenId,
) -> Result<(Grant, PrincipalKind), ApiError> {
    let is_valid = |grant: &Grant| !grant.is_expired(stagger_system::get_current_time());
    let derive_grant = |session: &UserSession| match sso {
        Some(sso) if stagger_system::get_current_time() < session.expires_at => {
            sso.derive_grant(session)
        }
        Some(_) => Err(ApiError::from_unauthenticated("the session has expired: sign in again")),
        None => {
            Err(ApiError::from_unauthenticated("this server has no single sign-on: use a token"))
        }
    };
    if let Some(grant) = node.read_state(|state| state.get_user_session(id).map(derive_grant)) {
        return Ok((grant?, PrincipalKind::User));
    }
    let cause = match node.read_state(|state| state.get_grant(id)) {
        Some(grant) if is_valid(&grant) => return Ok((grant, PrincipalKind::Token)),
        Some(grant) => format!("expired at {}", grant.expires_at.unwrap_or_default()),
        None => "has been revoked".into(),
    };
    Err(ApiError::from_unauthenticated(format!(
        "the token {cause}: create a new token with `stagger token create`"
    )))
}

impl FromRequestParts<AppState> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        let principal = match get_bearer_token(parts) {
            Some(token) => Self::from_token(&app.node, app.sso.as_deref(), token).await?,
            None => {
                let ticket = authenticate_cookie(parts, &app.web, app.node.get_secret())?.ok_or_else(|| {
                    let login_remedy = if app.sso.is_some() { "run `stagger login`, " } else { "" };
                    ApiError::from_unauthenticated(format!(
                        "authentication required: {login_remedy}set STAGGER_TOKEN, or send `Authorization: Bearer`"
                    ))
                })?;
                Self::from_ticket(app, ticket).await?
            }
        };
        if let Some(admission) = parts.extensions.get::<RequestAdmission>() {
            admission.admit_tenant(principal.get_tenant())?;
        }
        let key = parts.headers.get(IDEMPOTENCY_KEY);
        if key.is_some_and(|key| key.is_empty()) {
            return Err(ApiError::from_invalid_input("the Idempotency-Key header is empty"));
        }
        Ok(Self { idempotency_key: key.map(|key| key.as_bytes().into()), ..principal })
    }
}

impl Principal {
    pub async fn from_token(
        node: &ClusterNode,
        sso: Option<&SingleSignOn>,
        token: &str,
    ) -> Result<Self, ApiError> {
        let principal = async {
            let (id, root) = verify_token(node, token)?;
            Self::from_token_id(node, sso, id, root).await
        };
        principal.await.map_err(|error| match error.status {
            _ if error.is_suspended_session => error,
            StatusCode::UNAUTHORIZED if token.starts_with(LOGIN_TOKEN_PREFIX) => {
                ApiError::from_unauthenticated(
                    "the login has expired or was ended: run `stagger login` again, or `stagger logout` to delete it",
                )
            }
            _ => error,
        })
    }

    pub async fn from_ticket(app: &AppState, ticket: VerifiedTicket) -> Result<Self, ApiError> {
        let (node, VerifiedTicket { session, root }) = (&app.node, ticket);
        // The local check comes first, so that it also applies without a quorum.
        app.pending_sign_outs.require_active_session(node, session)?;
        // A session needs no quorum, so that the web UI can report an outage. An `AuthorizedCaller` does need one.
        let has_caught_up = node.get_health().is_ready
            && node.run_while_connected(Duration::ZERO, node.wait_for_read_index()).await.is_ok();
        let mut result = find_valid_grant(node, app.sso.as_deref(), session.token);
        if result.is_err() && !has_caught_up {
            // The local replica may not have the token yet.
            node.run_while_connected(BROWSER_GRACE_PERIOD, node.wait_for_read_index()).await?;
            result = find_valid_grant(node, app.sso.as_deref(), session.token);
        }
        let (grant, kind) = result?;
        app.pending_sign_outs.require_active_session(node, session)?;
        let (id, session) = (session.token, Some(session));
        Ok(Self { id, kind, grant, root, session, has_caught_up, idempotency_key: None })
    }

    /// Looks up the grant of `id`, which the caller must already have authenticated with `root`.
    async fn from_token_id(
        node: &ClusterNode,
        sso: Option<&SingleSignOn>,
        id: TokenId,
        root: TokenSecret,
    ) -> Result<Self, ApiError> {
        let has_caught_up = id != TokenId::ROOT;
        if has_caught_up {
            // Catch up with the leader, so that an acknowledged revocation takes effect immediately on every server.
            node.wait_for_read_index().await?;
        }
        let (grant, kind) = find_valid_grant(node, sso, id)?;
        Ok(Self { id, kind, grant, root, session: None, has_caught_up, idempotency_key: None })
    }

    /// Fails unless the token has `required_role` for at least one team.
    pub fn require_role(&self, required_role: Role) -> Result<(), ApiError> {
        let (kind, Grant { name, role, .. }) = (self.kind, &self.grant);
        if role.includes_role(required_role) {
            Ok(())
        } else {
            Err(ApiError::from_forbidden(format!(
                "permission denied: the request requires role {required_role}, but {kind} {name} has role {role}"
            )))
        }
    }

    pub fn get_tenant(&self) -> Tenant {
        Tenant::from_grant(&self.grant)
    }

    pub fn require_team_role(&self, role: Role, team: &Team) -> Result<(), ApiError> {
        self.require_role(role)?;
        if self.grant.get_scope(role).contains_team(team) {
            return Ok(());
        }
        let kind = self.kind;
        Err(ApiError::from_forbidden(match &self.grant {
            Grant { team: Some(token_team), other_grants, .. } if other_grants.is_empty() => {
                format!(
                    "permission denied: the {kind} is limited to team {token_team}, but the request is for team {team}"
                )
            }
            grant => format!(
                "permission denied: the request requires role {role} for team {team}, but {kind} {} has only {}",
                grant.name,
                grant.format_team_roles()
            ),
        }))
    }

    /// Returns the team on which a request acts, or `None` for all teams. It defaults to the team for which the token has `role`.
    fn resolve_team(
        &self,
        role: Role,
        requested_team: Option<Team>,
    ) -> Result<Option<Team>, ApiError> {
        if let Some(team) = requested_team {
            return self.require_team_role(role, &team).map(|()| Some(team));
        }
        self.require_role(role)?;
        match self.grant.get_scope(role).list_team_filters()[..] {
            [team] => Ok(team.cloned()),
            _ => Err(ApiError::from_invalid_input(format!(
                "the request must name a team or a job, because {} {} has the role {role} for several teams ({})",
                self.kind,
                self.grant.name,
                self.grant.format_team_roles()
            ))),
        }
    }

    /// Two requests are one operation if they have the same idempotency key, token or user name, and `identity`.
    fn derive_operation_key(&self, identity: OperationIdentity) -> Option<u128> {
        Some(identity.derive_key(self.idempotency_key.as_ref()?, &self.grant.name))
    }
}

impl<R: RequiredRole> FromRequestParts<AppState> for AuthorizedCaller<R> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        let (node, mut principal) = (&app.node, Principal::from_request_parts(parts, app).await?);
        if let Some(session) = principal.session.filter(|_| !principal.has_caught_up) {
            node.run_while_connected(BROWSER_GRACE_PERIOD, node.wait_for_read_index()).await?;
            // Catching up with the leader may have applied the revocation of the session or of its token.
            app.pending_sign_outs.require_active_session(node, session)?;
            principal.grant = find_valid_grant(node, app.sso.as_deref(), principal.id)?.0;
            principal.has_caught_up = true;
        }
        Self::authorize_principal(node, principal).await
    }
}

impl<R: RequiredRole> AuthorizedCaller<R> {
    async fn authorize_principal(
        node: &ClusterNode,
        principal: Principal,
    ) -> Result<Self, ApiError> {
        principal.require_role(R::ROLE)?;
        if !principal.has_caught_up {
            node.wait_for_read_index().await?;
        }
        Ok(Self { node: node.clone(), principal, required_role: PhantomData })
    }

    /// Returns the teams for which the caller has the route's role.
    pub fn get_scope(&self) -> TeamScope {
        self.grant.get_scope(R::TEAM_ROLE)
    }

    /// Returns the one team to which a request is restricted, or `None` if it applies to all teams.
    pub fn resolve_team_scope(
        &self,
        requested_team: Option<Team>,
    ) -> Result<Option<Team>, ApiError> {
        self.resolve_team(R::TEAM_ROLE, requested_team)
    }

    pub fn authorize_job(&self, job: &JobName) -> Result<(), ApiError> {
        self.require_team_role(R::TEAM_ROLE, &Team::from_job(job))
    }

    pub async fn commit_request(
        &self,
        request: ChangeRequest,
    ) -> Result<ChangeOutcome, ClusterError> {
        self.create_operation(OperationIdentity::Change(&request)).commit_request(request).await
    }

    pub(crate) fn create_operation(&self, identity: OperationIdentity) -> IdempotentOperation {
        IdempotentOperation::new(
            &self.node,
            self.grant.name.clone(),
            self.derive_operation_key(identity),
        )
    }
}

impl DryRunCaller {
    /// A dry run defaults to the same team as the real request, so that it predicts that request.
    pub fn resolve_apply_team(
        &self,
        requested_team: Option<Team>,
        is_dry_run: bool,
    ) -> Result<Option<Team>, ApiError> {
        match self.resolve_team_scope(requested_team.clone()) {
            Err(_) if is_dry_run => self.resolve_team(Role::Read, requested_team),
            result => result,
        }
    }
}

impl<R> Deref for AuthorizedCaller<R> {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.principal
    }
}

impl OperationInput for Principal {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        ReadCaller::operation_input(context, operation);
    }
}

impl<R: RequiredRole> OperationInput for AuthorizedCaller<R> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        operation.description = Some(format!("Requires the role `{}`.", R::ROLE));
        if R::ACCEPTS_IDEMPOTENCY_KEY {
            let headers = json_schema!({ "properties": { IDEMPOTENCY_KEY: { "type": "string" } } });
            describe_parameters(context, operation, headers, ParamLocation::Header);
        }
    }
}

/// Requires authentication, so that an unauthenticated client gets 401 whether or not the path exists.
pub(crate) async fn handle_unknown_route(
    _: Principal,
    method: Method,
    OriginalUri(uri): OriginalUri,
) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        format!(
            "route not found for {:.16} {:.200}: API paths start with /api/v1, and /api/v1/openapi.json lists them",
            method.as_str(),
            uri.path()
        ),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_principal(role: Role, team: Option<&str>) -> Principal {
        Principal {
            id: TokenId(1),
            kind: PrincipalKind::Token,
            grant: Grant::new("ci", role, parse_team(team)),
            root: TokenSecret::generate_random_secret(),
            session: None,
            has_caught_up: true,
            idempotency_key: None,
        }
    }

    fn parse_team(team: Option<&str>) -> Option<Team> {
        team.map(|team| team.parse().unwrap())
    }

    #[test]
    fn rejects_insufficient_role() {
        let principal = create_principal(Role::Operate, None);
        assert!(principal.require_role(Role::Read).is_ok());
        let error = principal.require_role(Role::Deploy).unwrap_err();
        assert_eq!(error.status, StatusCode::FORBIDDEN);
        assert_eq!(
            error.to_string(),
            "permission denied: the request requires role deploy, but token ci has role operate"
        );
        assert!(create_principal(Role::Worker, None).require_role(Role::Read).is_err());
    }

    #[test]
    fn restricts_scope_to_team_of_token() {
        for (token_team, requested_team, expected) in [
            (None, None, Ok(None)),
            (None, Some("sales"), Ok(Some("sales"))),
            (Some("sales"), None, Ok(Some("sales"))),
            (Some("sales"), Some("sales"), Ok(Some("sales"))),
            (Some("sales"), Some("ops"), Err(StatusCode::FORBIDDEN)),
        ] {
            let principal = create_principal(Role::Read, token_team);
            let scope = principal.resolve_team(Role::Read, parse_team(requested_team));
            assert_eq!(scope.map_err(|error| error.status), expected.map(parse_team));
        }
    }

    #[test]
    fn authorizes_only_jobs_of_own_team() {
        let principal = create_principal(Role::Deploy, Some("sales"));
        let is_authorized = |job: &str| {
            principal
                .require_team_role(Role::Deploy, &Team::from_job(&job.parse().unwrap()))
                .is_ok()
        };
        let jobs = ["sales.load", "salesforce.load", "ops.sales", "sales"];
        assert_eq!(jobs.map(is_authorized), [true, false, false, false]);
    }

    #[test]
    fn derives_operation_key_from_header_token_and_identity() {
        let derive_key = |header: Option<&str>, token_name: &str, identity: &str| {
            let mut principal = create_principal(Role::Operate, None);
            principal.grant.name = token_name.into();
            principal.idempotency_key = header.map(Vec::from);
            principal.derive_operation_key(OperationIdentity::Change(&ChangeRequest::RevokeToken(
                identity.into(),
            )))
        };
        let key = derive_key(Some("1"), "ci", "first");
        assert_eq!(derive_key(Some("1"), "ci", "first"), key);
        assert_ne!(derive_key(Some("2"), "ci", "first"), key);
        assert_ne!(derive_key(Some("1"), "other", "first"), key);
        assert_ne!(derive_key(Some("1"), "ci", "second"), key);
        assert_eq!(derive_key(None, "ci", "first"), None);
    }
}
