//! Checks the guarantee "Nothing acknowledged is lost".

use std::collections::{BTreeMap, BTreeSet};

use stagger_model::work::HeartbeatResponse;
use stagger_model::{PublishStatus, format};
use stagger_state::{ChangeOutcome, Replica};

use crate::jobs::find_pipeline;
use crate::simulation::Simulation;

/// Asserts that `replica` equals `reference`, regardless of the snapshots from which its server has restarted.
pub fn assert_replicas_match(replica: &Replica, reference: &Replica) {
    assert_eq!(
        replica.state, reference.state,
        "nothing is lost: replica state differs from the reference state"
    );
    assert!(
        format::encode_value(&replica.state) == format::encode_value(&reference.state),
        "nothing is lost: equal states have different encodings, and therefore different digests"
    );
    assert_eq!(
        replica.due_index.get_next_due_time(),
        reference.due_index.get_next_due_time(),
        "nothing is lost: the replica's next due time differs from the reference"
    );
}

pub fn assert_acknowledged_reports_are_committed(
    simulation: &Simulation,
    worker: usize,
    response: &HeartbeatResponse,
) {
    let HeartbeatResponse::Reply(reply) = response else { return };
    let mut leased_attempts =
        simulation.log.reference.state.engine.list_leased_attempts(&simulation.workers[worker].id);
    let uncommitted_id = leased_attempts
        .find(|attempt| reply.acknowledged.contains(&attempt.id))
        .map(|attempt| attempt.id);
    assert_eq!(
        uncommitted_id, None,
        "nothing is lost: worker {worker} received an acknowledgement for an uncommitted report"
    );
}

pub fn assert_history_is_complete(simulation: &Simulation) {
    let history = &simulation.log.history;
    let launches: BTreeSet<_> = history.launches.iter().map(|(name, _)| name).collect();
    for (key, outcome) in &simulation.operator.acknowledged_changes {
        assert_eq!(
            history.outcomes.get(key),
            Some(outcome),
            "nothing is lost: acknowledged change {key} is missing from the log"
        );
        if let ChangeOutcome::Launched(launch) = outcome {
            assert!(
                launches.contains(launch),
                "nothing is lost: triggered launch {launch} has no history row"
            );
        }
    }

    let mut try_counts = BTreeMap::new();
    for run in &history.runs {
        let try_count = try_counts.entry(&run.launch).or_insert(0);
        *try_count += 1;
        assert_eq!(
            run.try_number, *try_count,
            "nothing is lost: {} has a missing or duplicate try",
            run.launch
        );
    }
    let launches_with_tasks: Vec<_> =
        launches.into_iter().filter(|launch| find_pipeline(&launch.job).is_some()).collect();
    assert_eq!(
        Vec::from_iter(try_counts.into_keys()),
        launches_with_tasks,
        "nothing is lost: expected a run for each launch with tasks"
    );

    for (launch, publication) in
        history.launches.iter().filter(|_| !simulation.nats.has_lost_messages)
    {
        match publication {
            PublishStatus::Stored { sequence, .. } => {
                let stored_message = simulation.nats.stream.get(*sequence as usize - 1);
                assert_eq!(
                    stored_message,
                    Some(&Some(launch.to_string())),
                    "nothing is lost: the stream message at sequence {sequence} is not {launch}"
                );
            }
            _ => assert!(
                simulation.ground_truth.epoch > 0,
                "nothing is lost: {launch} is unconfirmed without NATS data loss or a restore"
            ),
        }
    }
}
