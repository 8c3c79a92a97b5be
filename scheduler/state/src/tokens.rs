//! Stores the issued tokens, their grants and their revoked browser sessions.

use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::{Grant, HistoryEvent, Role, Timestamp, TokenFingerprint, TokenId};

use super::audit::create_audit_event;
use super::{ChangeOutcome, CommandError, ReplicatedState, UserSession};

pub(super) const MAX_TOKENS: usize = 10_000;
/// Far more sign-outs than one person makes in a session's lifetime. At this limit, all older sessions of the token are revoked too.
const MAX_REVOKED_SESSIONS: usize = 256;

/// Identifies a sign-in link together with the cookies that were issued for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct BrowserSession {
    #[n(0)]
    pub token: TokenId,
    /// Has microsecond precision, so it distinguishes the sessions of one token.
    #[n(1)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum CredentialChange {
    #[n(0)]
    RevokeSession(#[n(0)] BrowserSession),
    /// Sets the issuer of the tokens that have none.
    #[n(1)]
    SetMissingIssuers(#[n(0)] TokenFingerprint),
    #[n(2)]
    CreateUserSession(#[n(0)] TokenId, #[n(1)] UserSession),
    /// Ends all sessions of the user with this name, or of all users.
    #[n(3)]
    RevokeUserSessions(#[n(0)] Option<String>),
}

impl ReplicatedState {
    pub fn get_grant(&self, token: TokenId) -> Option<Grant> {
        if token == TokenId::ROOT {
            Some(Grant::create_root_grant())
        } else {
            Some(self.tokens.get(&token)?.0.clone())
        }
    }

    /// Returns the grant of `token` if it includes the worker role, and had not expired at the last entry.
    pub fn get_worker_grant(&self, token: TokenId) -> Option<Grant> {
        self.get_grant(token).filter(|grant| {
            grant.role.includes_role(Role::Worker)
                && !self.last_entry_at.is_some_and(|at| grant.is_expired(at))
        })
    }

    pub fn is_session_revoked(&self, BrowserSession { token, created_at }: BrowserSession) -> bool {
        self.revoked_sessions.get(&token).is_some_and(|times| {
            times.binary_search(&created_at).is_ok()
                || (times.len() == MAX_REVOKED_SESSIONS && created_at < times[0])
        })
    }

    pub(super) fn update_credentials(
        &mut self,
        at: Timestamp,
        actor: &str,
        change: CredentialChange,
        events: &mut Vec<HistoryEvent>,
    ) -> ChangeOutcome {
        match change {
            CredentialChange::RevokeSession(session) => self.revoke_session(session),
            CredentialChange::SetMissingIssuers(issuer) => self.set_missing_issuers(issuer),
            CredentialChange::CreateUserSession(id, session) => {
                events.push(create_audit_event(at, actor, "sign in", &session.user, None));
                self.create_user_session(at, id, session);
            }
            CredentialChange::RevokeUserSessions(user) => {
                let session_count = self.revoke_user_sessions(at, user.as_deref());
                if session_count > 0 {
                    let target = user.unwrap_or_else(|| "*".into());
                    events.push(create_audit_event(at, actor, "sign out", target, None));
                }
                return ChangeOutcome::Changed(session_count);
            }
        }
        ChangeOutcome::Done
    }

    fn set_missing_issuers(&mut self, issuer: TokenFingerprint) {
        for (id, (grant, created_at)) in self.tokens.clone() {
            let issuer = grant.issuer.or(Some(issuer));
            self.tokens.insert(id, (Grant { issuer, ..grant }, created_at));
        }
    }

    fn revoke_session(&mut self, session: BrowserSession) {
        self.user_sessions.remove(&session.token);
        if self.get_grant(session.token).is_none() || self.is_session_revoked(session) {
            return;
        }
        let times = self.revoked_sessions.entry(session.token).or_default();
        times.insert(times.partition_point(|&time| time < session.created_at), session.created_at);
        if times.len() > MAX_REVOKED_SESSIONS {
            times.remove(0);
        }
    }

    /// A request with the ID and the name of an existing token reissues that token.
    pub(super) fn create_token(
        &mut self,
        at: Timestamp,
        id: TokenId,
        grant: Grant,
    ) -> Result<(), CommandError> {
        let existing_id = self.find_token_by_name(&grant.name);
        if existing_id.is_some_and(|existing_id| existing_id != id)
            || grant.name == Grant::create_root_grant().name
        {
            return Err(CommandError::TokenExists(grant.name));
        } else if existing_id.is_none() && self.tokens.len() >= MAX_TOKENS {
            return Err(CommandError::TooManyTokens);
        }
        self.tokens.insert(id, (grant, at));
        Ok(())
    }

    pub(super) fn revoke_token(&mut self, name: &Arc<str>) -> Result<(), CommandError> {
        let id =
            self.find_token_by_name(name).ok_or_else(|| CommandError::NoSuchToken(name.clone()))?;
        self.tokens.remove(&id);
        self.revoked_sessions.remove(&id);
        // Request a snapshot, so that a restore from the archive does not reinstate the revoked token.
        self.checkpoints.request_snapshot();
        Ok(())
    }

    pub fn find_token_by_name(&self, name: &str) -> Option<TokenId> {
        self.tokens.iter().find(|(_, (grant, _))| *grant.name == *name).map(|(&id, _)| id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: TokenId = TokenId(1);

    fn create_state(grant: Grant) -> ReplicatedState {
        let mut state = ReplicatedState::default();
        state.create_token(Timestamp::default(), TOKEN, grant).unwrap();
        state
    }

    fn create_session(token: TokenId, seconds: usize) -> BrowserSession {
        BrowserSession { token, created_at: Timestamp::from_seconds(seconds as i64) }
    }

    #[test]
    fn never_reinstates_session_at_revocation_limit() {
        let mut state = create_state(Grant::new("reader", Role::Read, None));
        let mut revoke_sessions = |indices: std::ops::RangeInclusive<usize>| {
            indices.for_each(|index| state.revoke_session(create_session(TOKEN, 2 * index)));
            let sessions = [(TOKEN, 1), (TOKEN, 2), (TOKEN, 5), (TokenId::ROOT, 2)];
            sessions.map(|(token, time)| state.is_session_revoked(create_session(token, time)))
        };
        assert_eq!(revoke_sessions(1..=MAX_REVOKED_SESSIONS - 1), [false, true, false, false]);
        assert_eq!(revoke_sessions(1..=MAX_REVOKED_SESSIONS + 1), [true, true, false, false]);
        assert_eq!(state.revoked_sessions[&TOKEN].len(), MAX_REVOKED_SESSIONS);

        state.revoke_token(&"reader".into()).unwrap();
        state.revoke_session(create_session(TOKEN, 1));
        assert!(state.revoked_sessions.is_empty());
    }

    #[test]
    fn denies_leases_from_expiry_time() {
        let expires_at = Some(Timestamp::from_seconds(10));
        let mut state = create_state(Grant { expires_at, ..Grant::new("w", Role::Worker, None) });
        let results = [9, 10].map(|seconds| {
            state.last_entry_at = Some(Timestamp::from_seconds(seconds));
            state.get_worker_grant(TOKEN).is_some()
        });
        assert_eq!(results, [true, false]);
    }

    #[test]
    fn sets_only_missing_issuers() {
        let mut state = create_state(Grant::new("reader", Role::Read, None));
        for number in [1, 2] {
            state.set_missing_issuers(TokenFingerprint(number));
        }
        assert_eq!(state.get_grant(TOKEN).unwrap().issuer, Some(TokenFingerprint(1)));
    }
}
