//! Authenticates the messages of workers, and reports the workers whose heartbeats are rejected.

use std::time::Duration;

use stagger_bus::{MessageCipher, subject};
use stagger_model::text::quote_value;
use stagger_model::work::Heartbeat;
use stagger_model::{Problem, ProblemKind, Role, Team, Timestamp, TokenId};

use crate::{ClusterNode, ProblemRegistry};

/// The time for which a rejected heartbeat is reported. It spans several heartbeats.
const REJECTION_TTL: Duration = Duration::from_secs(10);

/// The descriptions have no token names, because only the role `admin` may list them.
#[derive(Debug, thiserror::Error)]
enum TokenRejection {
    #[error("has been revoked")]
    Revoked,
    #[error("has the role {0}")]
    WrongRole(Role),
    #[error("expired at {0}")]
    Expired(Timestamp),
}

impl ClusterNode {
    /// Returns the cipher and the team restriction of `token`, or `None` if `token` may not lease attempts.
    pub(crate) fn get_worker_access(
        &self,
        token: TokenId,
    ) -> Option<(MessageCipher, Option<Team>)> {
        let (team, rejection) = self.validate_worker_token(token);
        rejection.is_none().then(|| (self.secret.derive_token(token).derive_cipher(), team))
    }

    pub(crate) fn get_sender_access(
        &self,
        ciphertext: &[u8],
    ) -> Option<(MessageCipher, Option<Team>)> {
        self.get_worker_access(MessageCipher::read_token_id(ciphertext)?)
    }

    /// Returns the team restriction of `token`, and the reason that it may not lease attempts, if any.
    fn validate_worker_token(&self, token: TokenId) -> (Option<Team>, Option<TokenRejection>) {
        let (grant, last_entry_at) =
            self.read_state(|state| (state.get_grant(token), state.last_entry_at));
        let Some(grant) = grant else { return (None, Some(TokenRejection::Revoked)) };
        if !grant.role.includes_role(Role::Worker) {
            return (grant.team, Some(TokenRejection::WrongRole(grant.role)));
        }
        // The log contains only trusted times. A wrong wall clock would disconnect workers, and so lose their attempts.
        let expired_at = grant.expires_at.filter(|&expires_at| {
            Some(expires_at) <= self.clock.read_clock().log_time.max(last_entry_at)
        });
        (grant.team, expired_at.map(TokenRejection::Expired))
    }

    /// Returns the heartbeat in `ciphertext` and the team restriction of its token, or adds the cause of its rejection to `problems`.
    pub(super) fn authenticate_heartbeat(
        &self,
        ciphertext: &[u8],
        problems: &ProblemRegistry,
    ) -> Option<(Heartbeat, Option<Team>)> {
        let reject_heartbeat = |kind, team, cause: String| {
            let description = format!("the leader rejects the heartbeats of {cause}");
            problems.add_transient_problem(kind, Problem { description, team }, REJECTION_TTL);
            None
        };
        let token = MessageCipher::read_token_id(ciphertext)?;
        let cipher = self.secret.derive_token(token).derive_cipher();
        let heartbeat = match cipher.try_decrypt_message::<Heartbeat>(subject::LEADER, ciphertext) {
            Some(Ok(heartbeat)) if heartbeat.worker.token != token => return None,
            Some(Ok(heartbeat)) => heartbeat,
            Some(Err(error)) => {
                let cause = format!("a worker: {error}");
                return reject_heartbeat(ProblemKind::WorkerVersionRejected, None, cause);
            }
            None => {
                let cause = "a worker whose token is not derived from the servers' STAGGER_TOKEN: give the worker a token of this cluster";
                return reject_heartbeat(ProblemKind::WorkerTokenRejected, None, cause.into());
            }
        };
        let (team, rejection) = self.validate_worker_token(token);
        if let Some(rejection) = rejection {
            let cause = format!(
                "worker {}, because its token {rejection}: stop the worker, or give it a new token with the role worker",
                quote_value(&heartbeat.worker.name)
            );
            return reject_heartbeat(ProblemKind::WorkerTokenRejected, team, cause);
        }
        // The fields of a heartbeat are copied into log entries, which every voter must be able to decode.
        match self.read_state(|state| state.cluster_version).validate_value(&heartbeat) {
            Ok(()) => Some((heartbeat, team)),
            Err(error) => {
                let cause = format!("a worker: {error}");
                reject_heartbeat(ProblemKind::WorkerVersionRejected, None, cause)
            }
        }
    }
}
