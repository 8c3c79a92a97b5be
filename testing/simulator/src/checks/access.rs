//! Checks the guarantee "No token, no access". Encryption is not simulated: a replayed message decrypts like any other.

use stagger_model::TokenId;
use stagger_model::work::{AttemptAssignment, WorkerId};
use stagger_state::ReplicatedState;

use crate::operator::{TEAM, TEAM_TOKEN};

pub fn assert_worker_is_authorized(
    worker: &WorkerId,
    AttemptAssignment { launch, .. }: &AttemptAssignment,
) {
    let is_authorized = worker.token == TokenId::ROOT
        || (worker.token == TEAM_TOKEN && launch.job.get_team() == TEAM);
    assert!(
        is_authorized,
        "no token, no access: unauthorized worker {worker} was assigned {launch}"
    );
}

pub fn assert_no_lease_after_revocation(
    previous_state: &ReplicatedState,
    current_state: &ReplicatedState,
) {
    let is_revoked = |worker: &&WorkerId| current_state.get_grant(worker.token).is_none();
    for worker in current_state.engine.list_lease_holders().filter(is_revoked) {
        let is_new =
            |id| previous_state.engine.list_leased_attempts(worker).all(|attempt| attempt.id != id);
        let has_new_lease =
            current_state.engine.list_leased_attempts(worker).any(|attempt| is_new(attempt.id));
        assert!(
            !has_new_lease,
            "no token, no access: worker {worker} leased an attempt after its token was revoked"
        );
    }
}
