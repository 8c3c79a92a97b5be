//! Handlers that apply, trigger, pause and resume jobs.

use axum::Json;
use stagger_api::{
    ApplyDiff, ApplyRequest, ChangeCountResponse, SelectionBody, TriggerRequest, TriggerResponse,
};
use stagger_model::JobName;
use stagger_operations::{ApplyOptions, plan_pause, plan_trigger};
use stagger_state::{ChangeOutcome, ChangeRequest, JobSelection, PauseTarget};
use stagger_timetable::DefinitionSource;
use xxhash_rust::xxh3::Xxh3;

use crate::apply::admission::{ApplyAdmission, MAX_APPLY_BODY_MIB, run_with_permit};
use crate::apply::apply_definitions;
use crate::auth::OperateCaller;
use crate::error::ApiError;
use crate::extract::{JsonBody, PathParam};
use crate::operation_identity::OperationIdentity;

/// A dry run requires only the role `read`, so a pull request check needs no token with write access.
pub(super) async fn apply_job_files(
    admission: ApplyAdmission,
    JsonBody(request): JsonBody<ApplyRequest, MAX_APPLY_BODY_MIB>,
) -> Result<Json<ApplyDiff>, ApiError> {
    let caller = &admission.caller;
    let team = caller.resolve_apply_team(request.team.clone(), request.dry_run)?;
    let options = ApplyOptions {
        origin: DefinitionSource::Applied,
        dry_run: request.dry_run,
        paused: request.paused,
        team: team.clone(),
        source: request.source.clone().map(Into::into),
        prune: request.prune,
        note: request.note.clone(),
    };
    let permit = admission.acquire_permit(team.as_ref()).await;
    let load_files = move || {
        let mut hasher = Xxh3::new();
        request.files.iter().for_each(|file| {
            [file.path.as_bytes(), b"\xff", file.text.as_bytes(), b"\xff"]
                .iter()
                .for_each(|bytes| hasher.update(bytes))
        });
        request.load_definitions(team.as_ref()).map(|definitions| (definitions, hasher.digest128()))
    };
    let (definitions, files_hash) = run_with_permit(permit.clone(), load_files).await??;
    let operation =
        caller.create_operation(OperationIdentity::Apply { files_hash, options: &options });
    apply_definitions(operation.with_apply_permit(permit), definitions.into(), options)
        .await
        .map(Json)
}

pub(super) async fn trigger_job(
    caller: OperateCaller,
    PathParam(job): PathParam<JobName>,
    JsonBody(request): JsonBody<TriggerRequest>,
) -> Result<Json<TriggerResponse>, ApiError> {
    caller.authorize_job(&job)?;
    let operation = caller.create_operation(OperationIdentity::Trigger(&job, &request.params));
    let create_plan =
        async || Ok(caller.node.read_state(|state| plan_trigger(state, &job, &request))?);
    match operation.execute_plan(create_plan).await? {
        (ChangeOutcome::Launched(launch), has_run) => Ok(Json(TriggerResponse { launch, has_run })),
        outcome => Err(ApiError::from_internal_error(format!(
            "unexpected outcome of a trigger request: {outcome:?}"
        ))),
    }
}

pub(super) fn build_change_count_response(
    outcome: ChangeOutcome,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    match outcome {
        ChangeOutcome::Changed(changed) => Ok(Json(ChangeCountResponse { changed })),
        outcome => Err(ApiError::from_internal_error(format!(
            "unexpected outcome of a pause or resume request: {outcome:?}"
        ))),
    }
}

pub(super) async fn pause_jobs(
    caller: OperateCaller,
    JsonBody(body): JsonBody<SelectionBody>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    if body.restored {
        return Err(ApiError::from_invalid_input(
            "`restored` is true in a pause request, but is valid only for resume: set `jobs`, `team` or `all` instead",
        ));
    }
    let note = body.note.clone();
    let request = plan_pause(PauseTarget::Jobs(select_jobs(&caller, body)?), note.as_deref())?;
    build_change_count_response(caller.commit_request(request).await?)
}

pub(super) async fn resume_jobs(
    caller: OperateCaller,
    JsonBody(body): JsonBody<SelectionBody>,
) -> Result<Json<ChangeCountResponse>, ApiError> {
    if body.note.is_some() {
        return Err(ApiError::from_invalid_input(
            "`note` is set in a resume request, but is valid only for pause: remove `note`",
        ));
    }
    let request = ChangeRequest::Resume(select_jobs(&caller, body)?);
    build_change_count_response(caller.commit_request(request).await?)
}

/// Fails unless `caller` may operate every job that `body` selects.
fn select_jobs(caller: &OperateCaller, body: SelectionBody) -> Result<JobSelection, ApiError> {
    let SelectionBody { jobs, team, all, restored, .. } = body;
    jobs.iter().try_for_each(|job| caller.authorize_job(job))?;
    let selection = match (jobs.is_empty(), team, all, restored) {
        (false, None, false, false) => JobSelection::Jobs(jobs),
        (true, team @ Some(_), false, false) | (true, team @ None, true, false) => {
            JobSelection::All(caller.resolve_team_scope(team)?)
        }
        (true, team, false, true) => JobSelection::Restored(caller.resolve_team_scope(team)?),
        (_, team, _, _) => {
            return Err(ApiError::from_invalid_input(format!(
                "set exactly one of `jobs`, `team`, `all` and `restored`, or `restored` with `team`: `jobs` has length {}, `team` is {}, `all` is {all} and `restored` is {restored}",
                jobs.len(),
                team.map_or_else(|| String::from("null"), |team| team.to_string())
            )));
        }
    };
    Ok(selection)
}
