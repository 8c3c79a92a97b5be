//! Marks each response that may lack rows because a history file is lost.

use axum::extract::Request;
use axum::http::Method;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stagger_api::LOST_HISTORY_FILE_HEADER;
use stagger_history::OmittedFileRecord;

tokio::task_local! {
    static OMITTED_FILE: OmittedFileRecord;
}

/// Returns the record of the `GET` request that the current task is handling, if any.
pub(crate) fn get_omitted_file_record() -> Option<OmittedFileRecord> {
    OMITTED_FILE.try_get().ok()
}

/// Ignores other methods than `GET`, because a query or an operation fails if it needs lost rows.
pub(crate) async fn add_lost_file_header(request: Request, next: Next) -> Response {
    if request.method() != Method::GET {
        return next.run(request).await;
    }
    let record = OmittedFileRecord::default();
    let response = OMITTED_FILE.scope(record.clone(), next.run(request)).await;
    let header = record.get().map(|file| [(LOST_HISTORY_FILE_HEADER, file.get_relative_path())]);
    (header, response).into_response()
}
