//! Submits the triggers of a batch of messages in order, and replies to each message.

use std::sync::Arc;

use serde_json::json;
use stagger_bus::{TriggerMessage, generate_random_u64};
use stagger_model::stable_hash::derive_idempotency_key;
use stagger_model::{Grant, JobName, LaunchName, Role};
use stagger_state::{
    ChangeOutcome, ChangeRequest, CommandError, MessageBody, MessageListener, TriggerRequest,
    UserChange,
};

use super::ReceivedMessage;
use super::error_log::ErrorLog;
use crate::{ClusterError, ClusterNode};

/// Bounds the memory of one request to the leader, because each change has a copy of its message's body and parameters.
pub(super) const MAX_CHANGES_PER_REQUEST: usize = 256;

pub(super) async fn launch_messages(
    node: &ClusterNode,
    messages: &[ReceivedMessage],
    error_log: &ErrorLog,
) {
    let mut results = match submit_triggers(node, messages).await {
        Ok(results) => results.into_iter(),
        // The triggers may have been committed, so no reply is sent, and a sender repeats its request.
        Err(error) => {
            return messages.iter().for_each(|ReceivedMessage { message, .. }| {
                let subject = &message.subject;
                error_log.log_error(format_args!(
                    "trigger message on subject {subject} is unconfirmed: {error}"
                ))
            });
        }
    };
    for ReceivedMessage { message, listeners, .. } in messages {
        let (mut launches, mut errors) = (Vec::new(), Vec::new());
        for (MessageListener { job, .. }, result) in listeners.iter().zip(&mut results) {
            match result {
                Ok(launch) => launches.push(launch),
                Err(reason) => errors.push(format!("cannot launch {job}: {reason}")),
            }
        }
        send_reply(node, message, &launches, &errors, error_log).await;
    }
}

pub(super) async fn send_reply(
    node: &ClusterNode,
    message: &TriggerMessage,
    launches: &[LaunchName],
    errors: &[String],
    error_log: &ErrorLog,
) {
    let subject = &message.subject;
    for error in errors {
        error_log.log_error(format_args!("trigger message on subject {subject} failed: {error}"));
    }
    let reply = json!({ "launches": launches, "errors": errors });
    node.bus.send_reply(message, reply.to_string()).await;
}

/// Returns one result for each listener of each of `messages`, in order.
async fn submit_triggers(
    node: &ClusterNode,
    messages: &[ReceivedMessage],
) -> Result<Vec<Result<LaunchName, String>>, ClusterError> {
    // The local tokens and job definitions must include every acknowledged change.
    node.wait_for_read_index().await?;
    let mut results = Vec::new();
    let triggers = Vec::from_iter(messages.iter().flat_map(|received| {
        received.listeners.iter().map(|listener| (&received.message, listener))
    }));
    for triggers in triggers.chunks(MAX_CHANGES_PER_REQUEST) {
        let (mut changes, mut rejections) = (Vec::new(), Vec::new());
        for (message, listener) in triggers {
            let change = build_change(node, listener, message);
            rejections.push(change.map(|change| changes.push(change)).err());
        }
        let outcomes =
            if changes.is_empty() { Vec::new() } else { node.submit_changes(changes).await? };
        let mut outcomes = outcomes.into_iter();
        results.extend(rejections.into_iter().map(|rejection| match rejection {
            Some(reason) => Err(reason),
            None => extract_launch(outcomes.next()),
        }));
    }
    Ok(results)
}

fn extract_launch(
    outcome: Option<Result<ChangeOutcome, CommandError>>,
) -> Result<LaunchName, String> {
    match outcome {
        Some(Ok(ChangeOutcome::Launched(launch))) => Ok(launch),
        Some(Ok(ChangeOutcome::Skipped(reason))) => {
            Err(format!("the launch was skipped ({reason})"))
        }
        Some(Err(error)) => Err(error.to_string()),
        outcome => Err(format!(
            "unexpected leader response {outcome:?} to the trigger: expected Launched or Skipped"
        )),
    }
}

fn build_change(
    node: &ClusterNode,
    MessageListener { job, requires_signature }: &MessageListener,
    message: &TriggerMessage,
) -> Result<UserChange, String> {
    let body = MessageBody::from_bytes(&message.body).map_err(|error| error.to_string())?;
    let actor: Arc<str> = if *requires_signature {
        authorize_signer(node, job, message)?.name
    } else {
        "unsigned".into()
    };
    // A resent or replayed message gets the same idempotency key.
    let idempotency_key = message.get_identity().map_or_else(
        || generate_random_u64().into(),
        |identity| derive_idempotency_key(&(job.as_str(), &*actor, identity)),
    );
    let pipeline = node.read_state(|state| state.timetable.get_job(job)?.spec.pipeline.clone());
    let arguments = body.build_arguments(pipeline.as_deref()).map_err(|error| error.to_string())?;
    let request = ChangeRequest::Trigger(TriggerRequest::new(job.clone(), arguments));
    Ok(UserChange { idempotency_key, actor, request })
}

fn authorize_signer(
    node: &ClusterNode,
    job: &JobName,
    message: &TriggerMessage,
) -> Result<Grant, String> {
    let token = message.verify_signature(&node.secret, stagger_system::get_current_time())?;
    let can_trigger = |grant: &Grant| {
        grant.get_scope(Role::Operate).contains_job(job)
            && !grant.is_expired(stagger_system::get_current_time())
    };
    node.read_state(|state| state.get_grant(token))
        .filter(can_trigger)
        .ok_or_else(|| format!("signing token {token} is not authorized to trigger job {job}: sign with an unexpired token that has the role operate for the job's team"))
}
