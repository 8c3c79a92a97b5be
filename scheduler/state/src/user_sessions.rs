//! Stores the sessions of the users who have signed in through the identity provider.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use stagger_model::{Timestamp, TokenId};

use super::ReplicatedState;

/// Bounds the size of a snapshot, and the scan for expired sessions at each sign-in.
const MAX_SESSIONS: usize = 20_000;
/// Covers the browsers and machines of one person, and prevents one user from evicting the sessions of others.
const MAX_SESSIONS_PER_USER: usize = 32;

/// Has no grants, because a server derives them for each request from `groups` and its current groups file.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct UserSession {
    /// Recorded as the actor in the `audit` table.
    #[n(0)]
    pub user: String,
    /// The user's groups that the groups file listed at sign-in.
    #[n(1)]
    pub groups: Vec<String>,
    #[n(2)]
    pub expires_at: Timestamp,
    #[n(3)]
    pub account: ProviderAccount,
}

/// Identifies a user. Unlike their name, it never changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub struct ProviderAccount {
    #[n(0)]
    pub issuer: String,
    /// The claim `sub`.
    #[n(1)]
    pub subject: String,
}

impl ReplicatedState {
    /// The result may have expired.
    pub fn get_user_session(&self, id: TokenId) -> Option<&UserSession> {
        self.user_sessions.get(&id)
    }

    /// At a limit, evicts the session that expires first, so that a sign-in never fails.
    pub(super) fn create_user_session(&mut self, at: Timestamp, id: TokenId, session: UserSession) {
        self.remove_user_sessions(|other| other.expires_at <= at);
        self.evict_user_session(MAX_SESSIONS_PER_USER, |other| other.account == session.account);
        self.evict_user_session(MAX_SESSIONS, |_| true);
        self.user_sessions.insert(id, session);
    }

    /// Ends the sessions of the accounts that have a session named `user`, or of all accounts if it is `None`.
    /// Returns the number of those that had not expired.
    pub(super) fn revoke_user_sessions(&mut self, at: Timestamp, user: Option<&str>) -> usize {
        // Request a snapshot, so that a restore from the archive does not reinstate the sessions.
        self.checkpoints.request_snapshot();
        let sessions = self.user_sessions.values();
        let sessions = sessions.filter(|session| user.is_none_or(|user| session.user == user));
        let accounts = BTreeSet::from_iter(sessions.map(|session| session.account.clone()));
        self.remove_user_sessions(|session| {
            accounts.contains(&session.account) && at < session.expires_at
        })
    }

    fn remove_user_sessions(&mut self, is_selected: impl Fn(&UserSession) -> bool) -> usize {
        let sessions = self.user_sessions.iter().filter(|(_, session)| is_selected(session));
        let ids = Vec::from_iter(sessions.map(|(&id, _)| id));
        ids.iter().filter_map(|id| self.user_sessions.remove(id)).count()
    }

    fn evict_user_session(&mut self, max_count: usize, is_selected: impl Fn(&UserSession) -> bool) {
        let sessions = || self.user_sessions.iter().filter(|(_, session)| is_selected(session));
        if sessions().count() >= max_count
            && let Some((&id, _)) = sessions().min_by_key(|(_, session)| session.expires_at)
        {
            self.user_sessions.remove(&id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Creates the session `number`, which expires `number` seconds after the epoch.
    /// The subject is the part of `user` before any `@`.
    fn create_session(user: &str, number: usize) -> (TokenId, UserSession) {
        let subject = user.split('@').next().unwrap().into();
        let account = ProviderAccount { issuer: "https://id.example".into(), subject };
        let expires_at = Timestamp::from_seconds(number as i64);
        (
            TokenId(number as u64),
            UserSession { user: user.into(), groups: Vec::new(), expires_at, account },
        )
    }

    fn sign_in_user(state: &mut ReplicatedState, at_seconds: i64, user: &str, number: usize) {
        let (id, session) = create_session(user, number);
        state.create_user_session(Timestamp::from_seconds(at_seconds), id, session);
    }

    fn list_session_numbers(state: &ReplicatedState) -> Vec<usize> {
        state.user_sessions.keys().map(|id| id.0 as usize).collect()
    }

    #[test]
    fn evicts_only_own_session_at_user_limit() {
        let mut state = ReplicatedState::default();
        sign_in_user(&mut state, 0, "analyst", 1);
        let last_number = MAX_SESSIONS_PER_USER + 2;
        for number in 2..=last_number {
            sign_in_user(&mut state, 0, &format!("operator@{number}.example"), number);
        }
        let expected = Vec::from_iter([1].into_iter().chain(3..=last_number));
        assert_eq!(list_session_numbers(&state), expected);
    }

    #[test]
    fn evicts_first_session_to_expire_at_cluster_limit() {
        let user_sessions = (1..=MAX_SESSIONS).map(|n| create_session(&n.to_string(), n)).collect();
        let mut state = ReplicatedState { user_sessions, ..ReplicatedState::default() };
        sign_in_user(&mut state, 0, "analyst", MAX_SESSIONS + 1);
        assert_eq!(list_session_numbers(&state), Vec::from_iter(2..=MAX_SESSIONS + 1));
    }

    #[test]
    fn removes_expired_and_revoked_sessions() {
        let mut state = ReplicatedState::default();
        for (user, number) in [("analyst", 1), ("analyst", 3), ("operator", 4)] {
            sign_in_user(&mut state, 0, user, number);
        }
        assert_eq!(state.revoke_user_sessions(Timestamp::from_seconds(2), Some("analyst")), 1);
        sign_in_user(&mut state, 2, "operator", 5);
        assert_eq!(list_session_numbers(&state), [4, 5]);
    }

    #[test]
    fn revokes_sessions_of_account_under_every_name() {
        let mut state = ReplicatedState::default();
        for (user, number) in [("analyst", 1), ("analyst@a.example", 2), ("operator", 3)] {
            sign_in_user(&mut state, 0, user, number);
        }
        let at = Timestamp::from_seconds(0);
        let (id, mut other_issuer_session) = create_session("analyst@b.example", 4);
        other_issuer_session.account.issuer = "https://other.example".into();
        state.create_user_session(at, id, other_issuer_session);
        assert_eq!(state.revoke_user_sessions(at, Some("analyst@a.example")), 2);
        assert_eq!(list_session_numbers(&state), [3, 4]);
        assert_eq!(state.revoke_user_sessions(at, None), 2);
    }

    #[test]
    fn gives_session_no_token_grant() {
        let mut state = ReplicatedState::default();
        sign_in_user(&mut state, 0, "analyst", 1);
        assert_eq!(state.get_grant(TokenId(1)), None);
    }
}
