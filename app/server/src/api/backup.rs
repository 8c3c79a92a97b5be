//! Handlers for `stagger backup`, which downloads a new snapshot and the files that the snapshot references.

use axum::extract::State;
use axum::http::StatusCode;
use bytes::Bytes;
use stagger_api::BlobParams;
use stagger_model::HistoryFile;
use stagger_model::blob::BlobKey;
use stagger_state::ChangeRequest;
use tokio::fs::File;

use crate::auth::AdminCaller;
use crate::error::ApiError;
use crate::extract::QueryParams;
use crate::response::FileResponse;
use crate::state::AppState;

pub(super) async fn create_snapshot(caller: AdminCaller) -> Result<FileResponse, ApiError> {
    caller
        .commit_request(ChangeRequest::RecordAudit {
            action: "backup".into(),
            target: "cluster".into(),
        })
        .await?;
    let path = caller.node.write_checkpoint().await?;
    let file = File::open(&path).await.map_err(|error| {
        let message = format!("cannot read snapshot {}: {error}", path.display());
        ApiError::new(StatusCode::SERVICE_UNAVAILABLE, message)
    })?;
    Ok(FileResponse::from_file(file).await?)
}

/// Every failure has status 410, so that a backup omits the blob and continues.
pub(super) async fn download_blob(
    caller: AdminCaller,
    QueryParams(BlobParams { team, id }): QueryParams<BlobParams>,
) -> Result<Bytes, ApiError> {
    let key = BlobKey { team, id: id.parse().map_err(ApiError::from_invalid_input)? };
    caller.node.read_blob(&key).await.map_err(|error| {
        ApiError::new(StatusCode::GONE, format!("cannot read {}: {error}", key.get_relative_path()))
    })
}

pub(super) async fn download_history_file(
    _: AdminCaller,
    State(app): State<AppState>,
    QueryParams(file): QueryParams<HistoryFile>,
) -> Result<FileResponse, ApiError> {
    let file = app.snapshots.open_history_file(file).await;
    let file = file.map_err(|error| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, error))?;
    Ok(FileResponse::from_file(file.into()).await?)
}
