use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::kubernetes::KubernetesSpec;
use crate::text::quote_value;
use crate::{JobName, ProcessSpec, Team, Timestamp, format, keywords};

keywords! {
    #[derive(Encode, Decode)]
    pub enum Role {
        /// Can read jobs, history and logs.
        #[n(0)]
        Read,
        /// Has the `Read` permissions, and can trigger, pause, resume, cancel and resolve.
        #[n(1)]
        Operate,
        /// Has the `Operate` permissions, and can apply job files.
        #[n(2)]
        Deploy,
        /// Can lease attempts, but has no API access.
        #[n(3)]
        Worker,
        /// Has all permissions, including token and server management.
        #[n(4)]
        Admin,
    }
}

impl Role {
    pub fn includes_role(self, required_role: Self) -> bool {
        use Role::{Admin, Deploy, Operate, Read};
        self == required_role
            || matches!(
                (self, required_role),
                (Admin, _) | (Deploy, Read | Operate) | (Operate, Read)
            )
    }
}

impl ProcessSpec {
    /// Returns the role that reading the log requires. A worker cannot mask a pod's Secrets, because it never reads them.
    pub fn get_log_role(&self) -> Role {
        match self.executor.as_kubernetes() {
            Some(pod) if pod.references_secrets() => Role::Operate,
            _ => Role::Read,
        }
    }
}

impl KubernetesSpec {
    pub fn references_secrets(&self) -> bool {
        let is_in_template = self.template.as_ref().is_some_and(|json| json.contains("\"secret"));
        is_in_template || !self.secrets.is_empty() || !self.secret_keys.is_empty()
    }
}

/// The non-secret identifier of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
#[cbor(transparent)]
pub struct TokenId(#[n(0)] pub u64);

impl TokenId {
    /// The ID of the root token, which is the servers' `STAGGER_TOKEN`.
    pub const ROOT: Self = Self(0);
}

impl fmt::Display for TokenId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Identifies a root token without revealing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct TokenFingerprint(#[n(0)] pub u32);

/// A role for one team, or for all teams. Its text is `ROLE:TEAM` or `ROLE:*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Encode, Decode)]
#[serde(try_from = "String", into = "String")]
pub struct TeamRole {
    #[n(0)]
    pub role: Role,
    #[n(1)]
    pub team: Option<Team>,
}

impl FromStr for TeamRole {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (role, team) = text.split_once(':').ok_or_else(|| {
            format!(
                "invalid grant {}: expected ROLE:TEAM or ROLE:*, such as deploy:sales",
                quote_value(text)
            )
        })?;
        let team = (team != "*").then(|| team.parse::<Team>()).transpose();
        Ok(Self { role: role.parse()?, team: team.map_err(|error| error.to_string())? })
    }
}

impl TryFrom<String> for TeamRole {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for TeamRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.role, self.team.as_ref().map_or("*", Team::as_str))
    }
}

impl From<TeamRole> for String {
    fn from(team_role: TeamRole) -> Self {
        team_role.to_string()
    }
}

impl JsonSchema for TeamRole {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "TeamRole".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "description": "`ROLE:TEAM`, or `ROLE:*` for all teams" })
    }
}

/// The teams whose jobs a request may access.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum TeamScope {
    #[default]
    All,
    Teams(BTreeSet<Team>),
}

impl TeamScope {
    pub fn contains_team(&self, team: &Team) -> bool {
        match self {
            Self::All => true,
            Self::Teams(teams) => teams.contains(team),
        }
    }

    pub fn contains_job(&self, job: &JobName) -> bool {
        match self {
            Self::All => true,
            Self::Teams(teams) => teams.iter().any(|team| job.is_in_team(Some(team))),
        }
    }

    /// Returns disjoint filters whose union is this scope. `None` matches every team.
    pub fn list_team_filters(&self) -> Vec<Option<&Team>> {
        match self {
            Self::All => vec![None],
            Self::Teams(teams) => teams.iter().map(Some).collect(),
        }
    }
}

impl From<Option<Team>> for TeamScope {
    fn from(team: Option<Team>) -> Self {
        team.map_or(Self::All, |team| Self::Teams([team].into()))
    }
}

/// A query scans a table once for each team of its token. A token for more teams should use `*`.
const MAX_TEAM_ROLES: usize = 64;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum GrantError {
    #[error("a token must have from 1 to {MAX_TEAM_ROLES} grants, but has {0}")]
    InvalidCount(usize),
    #[error(
        "`team` cannot be set for the role admin, which can create any token: use the role deploy for team {0}, or omit `team`"
    )]
    AdminOfTeam(Team),
    #[error("the role {0} cannot be combined with other grants: create a separate token for it")]
    ExclusiveRole(Role),
}

/// The permissions of a token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Encode, Decode)]
pub struct Grant {
    /// Recorded as the actor in the `audit` table.
    #[cbor(n(0), with = "format::foreign")]
    pub name: Arc<str>,
    /// The token's highest role, which it has for `team`.
    #[n(1)]
    pub role: Role,
    #[n(2)]
    pub team: Option<Team>,
    /// The grants that the token has in addition to `role` and `team`.
    #[cbor(n(3), default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_grants: Vec<TeamRole>,
    #[n(4)]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
    /// The root token from which the token was last derived. Format 1 did not record it.
    #[n(5)]
    #[serde(skip)]
    pub issuer: Option<TokenFingerprint>,
}

impl Grant {
    /// Creates a grant with one role, which does not expire.
    pub fn new(name: &str, role: Role, team: Option<Team>) -> Self {
        let name = name.into();
        Self { name, role, team, other_grants: Vec::new(), expires_at: None, issuer: None }
    }

    pub fn create_root_grant() -> Self {
        Self::new("root", Role::Admin, None)
    }

    /// Validates `team_roles`. Their order and duplicates do not affect the result.
    pub fn from_team_roles(name: &str, mut team_roles: Vec<TeamRole>) -> Result<Self, GrantError> {
        team_roles.sort_by(|a, b| b.role.cmp(&a.role).then_with(|| a.team.cmp(&b.team)));
        team_roles.dedup();
        if !(1..=MAX_TEAM_ROLES).contains(&team_roles.len()) {
            return Err(GrantError::InvalidCount(team_roles.len()));
        }
        match team_roles.remove(0) {
            TeamRole { role: Role::Admin, team: Some(team) } => Err(GrantError::AdminOfTeam(team)),
            TeamRole { role: role @ (Role::Admin | Role::Worker), .. }
                if !team_roles.is_empty() =>
            {
                Err(GrantError::ExclusiveRole(role))
            }
            TeamRole { role, team } => {
                Ok(Self { other_grants: team_roles, ..Self::new(name, role, team) })
            }
        }
    }

    /// Iterates over all roles of the token, highest first.
    pub fn iter_team_roles(&self) -> impl Iterator<Item = TeamRole> {
        let first = TeamRole { role: self.role, team: self.team.clone() };
        std::iter::once(first).chain(self.other_grants.iter().cloned())
    }

    pub fn format_team_roles(&self) -> String {
        Vec::from_iter(self.iter_team_roles().map(String::from)).join(" ")
    }

    /// Returns the teams for which the token has `role`. The set is empty if there is none.
    pub fn get_scope(&self, role: Role) -> TeamScope {
        let team_roles = self.iter_team_roles().filter(|other| other.role.includes_role(role));
        let teams: Option<_> = team_roles.map(|team_role| team_role.team).collect();
        teams.map_or(TeamScope::All, TeamScope::Teams)
    }

    pub fn is_expired(&self, now: Timestamp) -> bool {
        self.expires_at.is_some_and(|expires_at| expires_at <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_grant(text: &str) -> Result<Grant, GrantError> {
        let team_roles = text.split_whitespace().map(|text| text.parse().unwrap());
        Grant::from_team_roles("ci", team_roles.collect())
    }

    #[test]
    fn limits_each_role_to_its_teams() {
        let grant = parse_grant("read:* operate:ops deploy:sales read:*").unwrap();
        assert_eq!(grant.format_team_roles(), "deploy:sales operate:ops read:*");
        let create_scope = |teams: &[&str]| {
            TeamScope::Teams(teams.iter().map(|team| team.parse().unwrap()).collect())
        };
        assert_eq!(grant.get_scope(Role::Read), TeamScope::All);
        assert_eq!(grant.get_scope(Role::Operate), create_scope(&["ops", "sales"]));
        assert_eq!(grant.get_scope(Role::Deploy), create_scope(&["sales"]));
        assert_eq!(grant.get_scope(Role::Admin), create_scope(&[]));
    }

    #[test]
    fn rejects_invalid_grants() {
        for text in ["deploy", "deploy:", "boss:*", "read:a.b"] {
            assert!(text.parse::<TeamRole>().is_err(), "{text}");
        }
        assert_eq!(parse_grant(""), Err(GrantError::InvalidCount(0)));
        assert_eq!(parse_grant("admin:a"), Err(GrantError::AdminOfTeam("a".parse().unwrap())));
        assert_eq!(parse_grant("read:* admin:*"), Err(GrantError::ExclusiveRole(Role::Admin)));
        assert_eq!(parse_grant("deploy:a worker:a"), Err(GrantError::ExclusiveRole(Role::Worker)));
        let list_teams = |count| String::from_iter((0..count).map(|n| format!("read:team{n} ")));
        assert!(parse_grant(&list_teams(64)).is_ok());
        assert_eq!(parse_grant(&list_teams(65)), Err(GrantError::InvalidCount(65)));
    }
}
