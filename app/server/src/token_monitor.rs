//! Determines which issued tokens are valid, and reports those that are about to stop working.

use std::convert::Infallible;
use std::time::Duration;

use stagger_api::{TokenState, TokenSummary};
use stagger_bus::TokenSecret;
use stagger_cluster::ClusterNode;
use stagger_model::{Grant, ProblemKind, Timestamp, TokenFingerprint};
use stagger_state::{ChangeRequest, CredentialChange};
use stagger_system::get_current_time;

use crate::operation::IdempotentOperation;

const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// A week includes working days. A token that was created for a shorter period is meant to be temporary, and is not reported.
const EXPIRY_WARNING_DAYS: u64 = 7;
const EXPIRY_WARNING_PERIOD: Duration = Duration::from_hours(24 * EXPIRY_WARNING_DAYS);

struct RootFingerprints {
    current: TokenFingerprint,
    previous: Option<TokenFingerprint>,
}

impl RootFingerprints {
    fn from_secret(secret: &TokenSecret) -> Self {
        let previous = secret.get_previous().map(TokenSecret::compute_fingerprint);
        Self { current: secret.compute_fingerprint(), previous }
    }

    /// Returns the issuer of a token from format 1. Such a token predates any rotation that is in progress.
    fn get_default_issuer(&self) -> TokenFingerprint {
        self.previous.unwrap_or(self.current)
    }

    fn get_token_state(&self, grant: &Grant, now: Timestamp) -> TokenState {
        match grant.issuer.unwrap_or(self.get_default_issuer()) {
            _ if grant.is_expired(now) => TokenState::Expired,
            issuer if issuer == self.current => TokenState::Valid,
            issuer if Some(issuer) == self.previous => TokenState::Rotating,
            _ => TokenState::Invalid,
        }
    }
}

pub(crate) fn list_token_summaries(node: &ClusterNode) -> Vec<TokenSummary> {
    let (roots, now) = (RootFingerprints::from_secret(node.get_secret()), get_current_time());
    let tokens = node.read_state(|state| state.tokens.clone()).into_iter();
    let create_summary = |(_, (grant, created_at))| TokenSummary {
        state: roots.get_token_state(&grant, now),
        grant,
        created_at,
    };
    tokens.map(create_summary).collect()
}

pub async fn run_token_monitor(node: ClusterNode) -> Infallible {
    loop {
        let tokens = if node.get_health().is_leader { list_token_summaries(&node) } else { vec![] };
        let problems = list_token_problems(&tokens, get_current_time());
        node.problems.replace_problems(ProblemKind::TokenExpiring, problems);
        if tokens.iter().any(|token| token.grant.issuer.is_none()) {
            let issuer = RootFingerprints::from_secret(node.get_secret()).get_default_issuer();
            let change = CredentialChange::SetMissingIssuers(issuer);
            let operation = IdempotentOperation::new(&node, "stagger".into(), None);
            operation.commit_request(ChangeRequest::UpdateCredentials(change)).await.ok();
        }
        tokio::time::sleep(CHECK_INTERVAL).await;
    }
}

/// The descriptions have no token names, because only the role `admin` may list them.
fn list_token_problems(tokens: &[TokenSummary], now: Timestamp) -> Vec<String> {
    let count_in_state = |state| tokens.iter().filter(|token| token.state == state).count();
    let is_expiring = |token: &&TokenSummary| {
        let is_expired_after = |time| token.grant.is_expired(time + EXPIRY_WARNING_PERIOD);
        token.state == TokenState::Valid
            && is_expired_after(now)
            && !is_expired_after(token.created_at)
    };
    let problems = [
        (
            tokens.iter().filter(is_expiring).count(),
            format!("tokens expire within {EXPIRY_WARNING_DAYS} days: replace them"),
        ),
        (
            count_in_state(TokenState::Rotating),
            "tokens will stop working when STAGGER_PREVIOUS_TOKEN is removed: create each again, with the same name and grants".into(),
        ),
        (
            count_in_state(TokenState::Invalid),
            "tokens are invalid, because STAGGER_TOKEN has changed: revoke them, or create them again".into(),
        ),
    ];
    let problems = problems.into_iter().filter(|&(count, _)| count > 0);
    problems.map(|(count, text)| format!("{text} ({count} in `stagger token list`)")).collect()
}

#[cfg(test)]
mod tests {
    use stagger_model::Role;

    use super::*;

    #[test]
    fn reports_only_long_lived_tokens_in_last_week() {
        let get_time = |day: i64| Timestamp::from_seconds(day * 86_400);
        let count_problems = |expiry_day, day| {
            let expires_at = Some(get_time(expiry_day));
            let grant = Grant { expires_at, ..Grant::new("ci", Role::Read, None) };
            let token = TokenSummary { grant, created_at: get_time(0), state: TokenState::Valid };
            list_token_problems(&[token], get_time(day)).len()
        };
        assert_eq!(
            [count_problems(90, 82), count_problems(90, 83), count_problems(7, 6)],
            [0, 1, 0]
        );
    }
}
