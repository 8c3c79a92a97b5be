//! Previews a rerun.

use axum::Json;
use axum::extract::State;
use stagger_api::{ExclusionGroup, RerunPreviewParams, RerunPreviewResponse, RerunRequest};
use stagger_model::{Diagnosis, Remedy, TeamScope};
use stagger_operations::{RerunExclusion, RerunPreview};

use crate::auth::OperateCaller;
use crate::error::ApiError;
use crate::extract::{JsonBody, QueryParams};
use crate::lookup::LookupCostClass;
use crate::state::AppState;

pub(super) async fn preview_rerun(
    caller: OperateCaller,
    State(app): State<AppState>,
    QueryParams(page): QueryParams<RerunPreviewParams>,
    JsonBody(request): JsonBody<RerunRequest>,
) -> Result<Json<RerunPreviewResponse>, ApiError> {
    let mut jobs = request.launch.iter().map(|launch| &launch.job).chain(&request.job);
    jobs.try_for_each(|job| caller.authorize_job(job))?;
    let scope = caller.get_scope();
    let lookup = app.snapshots.run_lookup(
        LookupCostClass::Plan,
        caller.get_tenant(),
        TeamScope::All,
        move |state, history| {
            let RerunPreview { digest, runs, exclusions } =
                stagger_operations::preview_rerun(state, history, &request, &scope)?;
            Ok(Json(RerunPreviewResponse {
                digest,
                run_count: runs.len(),
                task_count: runs.iter().map(|run| run.tasks.len()).sum(),
                runs: runs
                    .into_iter()
                    .skip(page.offset)
                    .take(page.limit.unwrap_or(usize::MAX))
                    .collect(),
                exclusions: group_exclusions(&exclusions),
            }))
        },
    );
    lookup.await
}

fn group_exclusions(exclusions: &[RerunExclusion]) -> Vec<ExclusionGroup> {
    let mut groups = Vec::<(Option<Remedy>, Vec<String>)>::new();
    for Diagnosis { cause, remedy } in exclusions.iter().map(RerunExclusion::diagnose_exclusion) {
        match groups.iter_mut().find(|(group_remedy, _)| *group_remedy == remedy) {
            Some((_, causes)) => causes.push(cause),
            None => groups.push((remedy, vec![cause])),
        }
    }
    let groups = groups.into_iter();
    groups
        .map(|(remedy, causes)| ExclusionGroup { causes, remedy: remedy.map(Into::into) })
        .collect()
}
