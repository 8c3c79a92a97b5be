//! Buffers streamed responses for HTTP/1.0 clients, such as nginx with its default proxy settings. HTTP/1.0 has no chunked
//! encoding, so a client cannot distinguish a truncated streamed body from a complete one.

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::header::CONTENT_LENGTH;
use axum::http::{StatusCode, Version};
use axum::middleware::Next;
use axum::response::Response;
use futures::TryStreamExt;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::error::ApiError;

/// The maximum size of the temporary file that buffers one response.
const MAX_BUFFERED_BYTES: usize = 1024 * 1024 * 1024;
const READ_BUFFER_BYTES: usize = 256 * 1024;

pub(crate) async fn buffer_streamed_response(
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let is_http10 = request.version() == Version::HTTP_10;
    let response = next.run(request).await;
    let has_length = response.body().size_hint().exact().is_some()
        || response.headers().contains_key(CONTENT_LENGTH);
    if !is_http10 || has_length {
        return Ok(response);
    }
    let (mut parts, body) = response.into_parts();
    let (mut chunks, mut size_bytes) = (body.into_data_stream(), 0);
    let mut file = tokio::fs::File::from_std(tempfile::tempfile()?);
    while let Some(chunk) = chunks.try_next().await.map_err(ApiError::from_invalid_input)? {
        size_bytes += chunk.len();
        if size_bytes > MAX_BUFFERED_BYTES {
            return Err(ApiError::new(
                StatusCode::HTTP_VERSION_NOT_SUPPORTED,
                format!(
                    "a response over {} MiB requires HTTP/1.1, but the request uses HTTP/1.0 and the response is at least {size_bytes} bytes: in nginx, set `proxy_http_version 1.1`",
                    MAX_BUFFERED_BYTES >> 20
                ),
            ));
        }
        file.write_all(&chunk).await?;
    }
    file.flush().await?;
    file.rewind().await?;
    parts.headers.insert(CONTENT_LENGTH, size_bytes.into());
    Ok(Response::from_parts(
        parts,
        Body::from_stream(ReaderStream::with_capacity(file, READ_BUFFER_BYTES)),
    ))
}
