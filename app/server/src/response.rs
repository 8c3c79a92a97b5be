//! Response types that axum does not provide, and their OpenAPI descriptions.

use std::marker::PhantomData;

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use axum::Json;
use axum::body::Body;
use axum::http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use schemars::JsonSchema;
use serde::Serialize;
use stagger_api::TOTAL_COUNT_HEADER;
use tokio_util::io::ReaderStream;

use crate::extract::describe_content;
use crate::response_memory::LARGE_RESPONSE_BYTES;

type InferredResponses = Vec<(Option<openapi::StatusCode>, openapi::Response)>;

/// A plain-text response that contains a task's log output, which may be invalid UTF-8.
pub(crate) struct TextResponse(pub Bytes);

impl IntoResponse for TextResponse {
    fn into_response(self) -> Response {
        ([(CONTENT_TYPE, "text/plain; charset=utf-8")], self.0).into_response()
    }
}

impl OperationOutput for TextResponse {
    type Inner = String;

    fn inferred_responses(context: &mut GenContext, _: &mut Operation) -> InferredResponses {
        let content = [("text/plain".into(), describe_content::<String>(context))].into();
        let response = openapi::Response { content, ..Default::default() };
        vec![(Some(openapi::StatusCode::Code(200)), response)]
    }
}

/// Streams a file that is never modified in place.
pub(crate) struct FileResponse(Response);

impl FileResponse {
    pub async fn from_file(file: tokio::fs::File) -> std::io::Result<Self> {
        let length = [(CONTENT_LENGTH, file.metadata().await?.len())];
        let body = Body::from_stream(ReaderStream::with_capacity(file, LARGE_RESPONSE_BYTES));
        Ok(Self(([(CONTENT_TYPE, "application/octet-stream")], length, body).into_response()))
    }
}

impl IntoResponse for FileResponse {
    fn into_response(self) -> Response {
        self.0
    }
}

impl OperationOutput for FileResponse {
    type Inner = Bytes;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> InferredResponses {
        Bytes::inferred_responses(context, operation)
    }
}

/// A response whose body is a `T` that is already serialized as JSON, because it is streamed or large.
pub(crate) struct EncodedJson<T>(Response, PhantomData<fn() -> T>);

impl<T> EncodedJson<T> {
    pub fn new(response: impl IntoResponse) -> Self {
        Self(response.into_response(), PhantomData)
    }

    pub fn from_body(json: impl Into<Body>) -> Self {
        Self::new(([(CONTENT_TYPE, "application/json")], json.into()))
    }

    pub fn with_total_count(self, total_count: usize) -> Self {
        Self::new(([(TOTAL_COUNT_HEADER, total_count)], self.0))
    }
}

impl<T: Serialize> EncodedJson<Vec<T>> {
    /// Serializes `rows` on the calling thread, which should be a blocking thread.
    pub fn from_rows(rows: impl IntoIterator<Item: Into<T>>) -> Self {
        Self::new(Json(rows.into_iter().map(Into::into).collect::<Vec<T>>()))
    }
}

impl<T> IntoResponse for EncodedJson<T> {
    fn into_response(self) -> Response {
        self.0
    }
}

impl<T: JsonSchema> OperationOutput for EncodedJson<T> {
    type Inner = T;

    fn inferred_responses(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> InferredResponses {
        Json::<T>::inferred_responses(context, operation)
    }
}
