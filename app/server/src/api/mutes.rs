//! Handlers that add, remove and list mutes.

use std::cmp::Ordering;
use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use stagger_api::{
    ChangeCountResponse, ListMutesParams, MuteBody, MuteColumn, MuteResponse, UnmuteBody,
};
use stagger_model::{JobName, Mute, MuteTarget, TeamScope, format_duration};
use stagger_state::{ChangeRequest, MuteRequest, ReplicatedState};

use super::jobs::build_change_count_response;
use super::listing::resolve_list_scope;
use crate::auth::{OperateCaller, ReadCaller};
use crate::error::ApiError;
use crate::extract::JsonBody;
use crate::lookup::LookupCostClass;
use crate::paging::{PagedQueryParams, select_page};
use crate::response::EncodedJson;
use crate::state::AppState;

pub(super) async fn add_mute(
    caller: OperateCaller,
    JsonBody(MuteBody { job, team, pool, duration_seconds, note }): JsonBody<MuteBody>,
) -> Result<NoContent, ApiError> {
    let target = authorize_target(&caller, UnmuteBody { job, team, pool })?;
    let duration = Duration::from_secs(duration_seconds);
    if duration.is_zero() || duration > Mute::MAX_DURATION {
        return Err(ApiError::from_invalid_input(format!(
            "a mute must last from 1s to {}, but its duration is {duration_seconds} seconds: to stop notifications permanently, edit the job's `notify`",
            format_duration(Mute::MAX_DURATION)
        )));
    }
    let note = note.filter(|note| !note.trim().is_empty());
    if let Some(note) = note.as_ref().filter(|note| note.len() > Mute::MAX_NOTE_BYTES) {
        return Err(ApiError::from_invalid_input(format!(
            "`note` must have at most {} bytes, but has {}",
            Mute::MAX_NOTE_BYTES,
            note.len()
        )));
    }
    caller.commit_request(ChangeRequest::Mute(MuteRequest { target, duration, note })).await?;
    Ok(NoContent)
}

pub(super) async fn remove_mute(
    caller: OperateCaller,
    JsonBody(body): JsonBody<UnmuteBody>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    let request = ChangeRequest::Unmute(authorize_target(&caller, body)?);
    build_change_count_response(caller.commit_request(request).await?)
}

/// Owning a pool does not allow a team to mute the alerts of the other teams that use it.
fn authorize_target(caller: &OperateCaller, body: UnmuteBody) -> Result<MuteTarget, ApiError> {
    match body {
        UnmuteBody { job: Some(job), team: None, pool: None } => {
            caller.authorize_job(&job).map(|()| MuteTarget::Job(job))
        }
        UnmuteBody { job: None, team: Some(team), pool: None } => {
            caller.resolve_team_scope(Some(team.clone())).map(|_| MuteTarget::Team(team))
        }
        UnmuteBody { job: None, team, pool: Some(pool) } => {
            Ok(MuteTarget::Pool(pool, caller.resolve_team_scope(team)?))
        }
        _ => Err(ApiError::from_invalid_input(
            "set exactly one of `job`, `team` and `pool`, or `pool` with `team`",
        )),
    }
}

pub(super) async fn list_mutes(
    caller: ReadCaller,
    State(app): State<AppState>,
    PagedQueryParams(params, page): PagedQueryParams<ListMutesParams, MuteColumn>,
) -> Result<EncodedJson<Vec<MuteResponse>>, ApiError> {
    let ListMutesParams { job, team, pool } = params;
    job.iter().try_for_each(|job| caller.authorize_job(job))?;
    let scope = resolve_list_scope(&caller, team)?;
    let (class, tenant) = (LookupCostClass::Page, caller.get_tenant());
    let lookup = app.snapshots.run_lookup(class, tenant, TeamScope::All, move |state, _| {
        let mutes = Vec::from_iter(state.mutes.list_mutes().filter(|Mute { target, .. }| {
            target.get_team().is_none_or(|team| scope.contains_team(&team))
                && pool.as_ref().is_none_or(|pool| target.get_pool() == Some(pool))
                && job.as_ref().is_none_or(|job| applies_to_job(state, target, job))
        }));
        let total_count = mutes.len();
        let mutes = select_page(mutes, &page, |a, b| compare_mutes(page.sort, a, b));
        let rows = mutes.into_iter().map(MuteResponse::from);
        Ok(EncodedJson::<Vec<MuteResponse>>::from_rows(rows).with_total_count(total_count))
    });
    lookup.await
}

fn applies_to_job(state: &ReplicatedState, target: &MuteTarget, job: &JobName) -> bool {
    match target {
        MuteTarget::Job(muted_job) => muted_job == job,
        MuteTarget::Team(team) => job.is_in_team(Some(team)),
        MuteTarget::Pool(pool, team) => {
            let pipeline = state.timetable.get_job(job).and_then(|job| job.spec.pipeline.as_ref());
            let mut tasks = pipeline.into_iter().flat_map(|pipeline| &pipeline.tasks);
            job.is_in_team(team.as_ref()) && tasks.any(|task| task.pool.as_ref() == Some(pool))
        }
    }
}

fn compare_mutes(column: Option<MuteColumn>, a: &Mute, b: &Mute) -> Ordering {
    let ordering = match column {
        None | Some(MuteColumn::ExpiresAt) => a.expires_at.cmp(&b.expires_at),
        Some(MuteColumn::Target) => Ordering::Equal,
        Some(MuteColumn::MutedBy) => a.muted_by.cmp(&b.muted_by),
    };
    ordering.then_with(|| a.target.cmp(&b.target))
}
