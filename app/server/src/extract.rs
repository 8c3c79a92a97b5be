//! Wrappers for axum's extractors that convert rejections to `ApiError`, and their OpenAPI descriptions.

use std::sync::Arc;

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::{MediaType, Operation, RequestBody, SchemaObject};
use aide::operation::{ParamLocation, add_parameters, parameters_from_schema, set_body};
use axum::extract::{DefaultBodyLimit, FromRequest, FromRequestParts, Request};
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use bytes::Bytes;
use schemars::{JsonSchema, Schema, json_schema};
use serde::de::DeserializeOwned;
use stagger_admission::QuotaPermit;

use crate::apply::admission::run_with_permit;
use crate::error::ApiError;

const MIB: usize = 1024 * 1024;
/// A larger body is parsed on a blocking thread, so that it does not delay Raft messages.
const MAX_INLINE_PARSE_BYTES: usize = MIB / 16;

/// A JSON request body of at most `MAX_MIB` MiB. An empty body is parsed as `{}`.
pub(crate) struct JsonBody<T, const MAX_MIB: usize = 1>(pub T);

pub(crate) struct PathParam<T>(pub T);

pub(crate) struct QueryParams<T>(pub T);

impl<T: DeserializeOwned + Send + 'static, S: Sync, const MAX_MIB: usize> FromRequest<S>
    for JsonBody<T, MAX_MIB>
{
    type Rejection = ApiError;

    async fn from_request(mut request: Request, _: &S) -> Result<Self, ApiError> {
        let create_size_error = |size_description: String| {
            ApiError::new(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!(
                    "the request body is too large: the limit is {MAX_MIB} MiB, but the body is {size_description}"
                ),
            )
        };
        let content_length = request
            .headers()
            .get(CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        if let Some(length) = content_length.filter(|&length| length > MAX_MIB * MIB) {
            return Err(create_size_error(format!("{length} bytes")));
        }
        let permit = request.extensions_mut().remove::<Arc<QuotaPermit>>();
        DefaultBodyLimit::max(MAX_MIB * MIB).apply(&mut request);
        let bytes = Bytes::from_request(request, &()).await.map_err(|rejection| match rejection
            .status()
        {
            StatusCode::PAYLOAD_TOO_LARGE => {
                create_size_error(format!("more than {} bytes", MAX_MIB * MIB))
            }
            status => ApiError::new(status, rejection.body_text()),
        })?;
        let is_large = bytes.len() > MAX_INLINE_PARSE_BYTES;
        let parse_json =
            move || serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes });
        let parsed =
            if is_large { run_with_permit(permit, parse_json).await? } else { parse_json() };
        parsed.map(Self).map_err(|error| {
            ApiError::from_invalid_input(format!("invalid JSON in the request body: {error}"))
        })
    }
}

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for PathParam<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0))
            .map_err(|rejection| ApiError::from_invalid_input(rejection.body_text()))
    }
}

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for QueryParams<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Self::from_uri(&parts.uri)
    }
}

impl<T: DeserializeOwned> QueryParams<T> {
    pub fn from_uri(uri: &Uri) -> Result<Self, ApiError> {
        axum::extract::Query::try_from_uri(uri)
            .map(|query| Self(query.0))
            .map_err(|rejection| ApiError::from_invalid_input(rejection.body_text()))
    }
}

impl<T: JsonSchema, const MAX_MIB: usize> OperationInput for JsonBody<T, MAX_MIB> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let body = RequestBody {
            description: Some(format!("Maximum size: {MAX_MIB} MiB")),
            content: [("application/json".into(), describe_content::<T>(context))].into(),
            ..RequestBody::default()
        };
        set_body(context, operation, body);
    }
}

impl<T: JsonSchema> OperationInput for PathParam<T> {
    /// Leaves the parameter's name empty, because only the route's path contains it.
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        let schema = context.schema.subschema_for::<T>();
        let parameters = json_schema!({ "properties": { "": schema }, "required": [""] });
        describe_parameters(context, operation, parameters, ParamLocation::Path);
    }
}

impl<T: JsonSchema> OperationInput for QueryParams<T> {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        // Unlike `subschema_for`, `json_schema` does not add `T` to the document's components.
        let parameters = T::json_schema(&mut context.schema);
        describe_parameters(context, operation, parameters, ParamLocation::Query);
    }
}

/// Adds a parameter to `operation` for each property of `object_schema`.
pub(crate) fn describe_parameters(
    context: &mut GenContext,
    operation: &mut Operation,
    object_schema: Schema,
    location: ParamLocation,
) {
    let parameters = parameters_from_schema(context, object_schema, location);
    add_parameters(context, operation, parameters);
}

pub(crate) fn describe_content<T: JsonSchema>(context: &mut GenContext) -> MediaType {
    let json_schema = context.schema.subschema_for::<T>();
    let schema = SchemaObject { json_schema, external_docs: None, example: None };
    MediaType { schema: Some(schema), ..MediaType::default() }
}

#[cfg(test)]
mod tests {
    use std::io;

    use axum::body::Body;
    use futures::stream;
    use serde::Deserialize;
    use serde_json::{Value, json};

    use super::*;

    async fn parse_body<const MAX_MIB: usize>(request: Request) -> Result<Value, StatusCode> {
        let body = JsonBody::<Value, MAX_MIB>::from_request(request, &()).await;
        body.map(|body| body.0).map_err(|error| error.status)
    }

    fn build_padded_request(size_bytes: usize) -> Request {
        Request::new(format!("{}1", " ".repeat(size_bytes - 1)).into())
    }

    #[tokio::test]
    async fn parses_empty_body_as_empty_object() {
        assert_eq!(parse_body::<1>(Request::default()).await, Ok(json!({})));
    }

    #[tokio::test]
    async fn enforces_size_limit_of_route() {
        // The limit exceeds axum's default of 2 MiB.
        assert_eq!(parse_body::<3>(build_padded_request(3 * MIB)).await, Ok(json!(1)));
        let result = parse_body::<1>(build_padded_request(MIB + 1)).await;
        assert_eq!(result, Err(StatusCode::PAYLOAD_TOO_LARGE));
    }

    #[tokio::test]
    async fn rejects_large_content_length_before_reading_body() {
        let request = Request::builder().header(CONTENT_LENGTH, MIB + 1).body(Body::empty());
        assert_eq!(parse_body::<1>(request.unwrap()).await, Err(StatusCode::PAYLOAD_TOO_LARGE));
    }

    #[tokio::test]
    async fn reports_read_error_and_invalid_json_as_bad_request() {
        let chunks = [Ok("{"), Err(io::Error::from(io::ErrorKind::ConnectionReset))];
        for body in [Body::from_stream(stream::iter(chunks)), Body::from("{")] {
            assert_eq!(parse_body::<1>(Request::new(body)).await, Err(StatusCode::BAD_REQUEST));
        }
    }

    #[tokio::test]
    async fn reports_name_of_invalid_query_parameter() {
        #[derive(Deserialize)]
        struct LimitQueryParams {
            limit: u32,
        }
        let parse_limit = async |uri| {
            let (mut parts, ()) = Request::get(uri).body(()).unwrap().into_parts();
            let params = QueryParams::<LimitQueryParams>::from_request_parts(&mut parts, &()).await;
            params.map(|params| params.0.limit)
        };
        assert_eq!(parse_limit("/?limit=5").await.unwrap(), 5);
        let error = parse_limit("/?limit=x").await.unwrap_err();
        assert_eq!(error.status, StatusCode::BAD_REQUEST);
        assert!(error.to_string().contains("limit"), "{error}");
    }
}
