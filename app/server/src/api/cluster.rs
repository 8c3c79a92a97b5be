//! Handlers that list and change the cluster's servers.

use axum::Json;
use axum::http::StatusCode;
use axum::response::NoContent;
use stagger_api::{AddServerBody, ReplaceServerBody, ServerRole, ServerStatus};
use stagger_cluster::{
    ClusterOverview, MembershipChange, ServerId, ServerSummary, validate_address,
};
use stagger_operations::PlanEffect;
use stagger_state::{ChangeOutcome, ChangeRequest};

use crate::auth::{AdminCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};
use crate::operation_identity::OperationIdentity;

pub(super) fn list_server_statuses(
    servers: &[ServerSummary],
    leader: Option<ServerId>,
) -> Vec<ServerStatus> {
    let build_status = |view: &ServerSummary| {
        let ServerSummary {
            id, address, voter, reachable, entries_behind, version, digest, ..
        } = view.clone();
        let role = match voter {
            true if Some(id) == leader => ServerRole::Leader,
            true => ServerRole::Follower,
            false => ServerRole::Learner,
        };
        ServerStatus {
            id,
            address,
            role,
            reachable,
            entries_behind,
            format_version: version,
            snapshot_index: digest.map(|digest| digest.log_index),
            state_digest: digest.map(|digest| format!("{:016x}", digest.hash)),
        }
    };
    servers.iter().map(build_status).collect()
}

pub(super) async fn list_servers(caller: ReadCaller) -> Result<Json<Vec<ServerStatus>>, ApiError> {
    let ClusterOverview { servers, leader, .. } = caller.node.get_overview().await?;
    Ok(Json(list_server_statuses(&servers, Some(leader))))
}

pub(super) async fn add_server(
    caller: AdminCaller,
    JsonBody(AddServerBody { id, address }): JsonBody<AddServerBody>,
) -> Result<NoContent, ApiError> {
    change_membership(&caller, "cluster add", id, MembershipChange::Add { id, address }).await
}

pub(super) async fn replace_server(
    caller: AdminCaller,
    PathParam(id): PathParam<ServerId>,
    JsonBody(ReplaceServerBody { address }): JsonBody<ReplaceServerBody>,
) -> Result<NoContent, ApiError> {
    change_membership(&caller, "cluster replace", id, MembershipChange::Replace { id, address })
        .await
}

pub(super) async fn remove_server(
    caller: AdminCaller,
    PathParam(id): PathParam<ServerId>,
) -> Result<NoContent, ApiError> {
    change_membership(&caller, "cluster remove", id, MembershipChange::Remove { id }).await
}

pub(super) async fn transfer_leadership(
    caller: AdminCaller,
    PathParam(id): PathParam<ServerId>,
) -> Result<NoContent, ApiError> {
    change_membership(&caller, "cluster lead", id, MembershipChange::TransferLeadership { id })
        .await
}

async fn change_membership(
    caller: &AdminCaller,
    action: &str,
    id: ServerId,
    change: MembershipChange,
) -> Result<NoContent, ApiError> {
    (id > 0).ok_or_else(|| {
        ApiError::from_invalid_input(format!("a server's `id` must be at least 1, but is {id}"))
    })?;
    if let MembershipChange::Add { address, .. } | MembershipChange::Replace { address, .. } =
        &change
    {
        validate_address(address).map_err(|error| {
            ApiError::from_invalid_input(format!("invalid `address` {address:?}: {error}"))
        })?;
    }
    let operation = caller.create_operation(OperationIdentity::Membership(&change));
    if operation.find_recorded_outcome().is_some() {
        return Ok(NoContent);
    }
    // Write the audit row first, because the change may remove this server from the cluster.
    caller
        .commit_request(ChangeRequest::RecordAudit {
            action: action.into(),
            target: format!("server {id}"),
        })
        .await?;
    // Run the change in a separate task, so that it is recorded even if the client disconnects.
    let membership_task = tokio::spawn(async move {
        operation.node.change_membership(change).await?;
        if let Err(error) = operation.commit_effect(PlanEffect::None, None).await {
            tracing::warn!(
                "cannot record the Idempotency-Key of the membership change for server {id}: {error}"
            );
        }
        Ok(NoContent)
    });
    membership_task.await?
}

pub(super) async fn take_over_stream(caller: AdminCaller) -> Result<NoContent, ApiError> {
    match caller.commit_request(ChangeRequest::TakeOver).await? {
        ChangeOutcome::Changed(0) => Err(ApiError::new(
            StatusCode::CONFLICT,
            "the cluster has not stood down, so it needs no takeover: see `stagger status`",
        )),
        _ => Ok(NoContent),
    }
}

pub(super) async fn confirm_clock(caller: AdminCaller) -> Result<NoContent, ApiError> {
    caller.commit_request(ChangeRequest::ConfirmClock).await?;
    Ok(NoContent)
}
