//! The handler that reads the whole output of an attempt, of which history may have only a summary.

use axum::extract::State;
use axum::http::StatusCode;
use bytes::Bytes;
use stagger_admission::FairSemaphore;
use stagger_api::OutputParams;
use stagger_cluster::BlobStoreError;
use stagger_model::LaunchName;
use stagger_model::blob::BlobKey;
use stagger_model::work::LogName;

use super::runs::{create_not_found_error, run_launch_lookup};
use crate::auth::ReadCaller;
use crate::error::ApiError;
use crate::extract::{PathParam, QueryParams};
use crate::response::TextResponse;
use crate::state::AppState;

/// Each read buffers a whole output, of 16 MiB at most.
static OUTPUT_PERMITS: FairSemaphore = FairSemaphore::new(4, 2);

pub(super) async fn read_output(
    caller: ReadCaller,
    State(app): State<AppState>,
    PathParam(launch): PathParam<LaunchName>,
    QueryParams(OutputParams { task, item_index, attempt }): QueryParams<OutputParams>,
) -> Result<TextResponse, ApiError> {
    let name = LogName { launch: launch.clone(), task, item: item_index, attempt };
    let lookup = run_launch_lookup(&caller, &app, launch, move |history, launch| {
        history.find_attempt(&name)?.ok_or_else(|| create_not_found_error(history, launch))
    });
    let row = lookup.await?;
    let Some(id) = row.output.as_ref().and_then(|output| output.get_blob_id()) else {
        return Ok(TextResponse(
            row.output.map_or_default(|output| Bytes::from(output.to_string())),
        ));
    };
    let _permit = OUTPUT_PERMITS.acquire_permit(&caller.get_tenant()).await;
    let contents = app.node.read_blob(&BlobKey::from_job(&row.launch.job, id)).await;
    contents.map(TextResponse).map_err(|error| {
        let status = match error {
            BlobStoreError::Permanent(_) => StatusCode::GONE,
            BlobStoreError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        ApiError::new(status, format!("cannot read the output of task {}: {error}", row.task))
    })
}
