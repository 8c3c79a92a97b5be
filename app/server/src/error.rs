//! Maps errors to HTTP responses.

use aide::OperationOutput;
use aide::generate::GenContext;
use aide::openapi::{self, Operation};
use axum::Json;
use axum::http::StatusCode;
use axum::http::header::WWW_AUTHENTICATE;
use axum::response::{IntoResponse, Response};
use stagger_api::ErrorBody;
use stagger_cluster::ClusterError;
use stagger_model::lookup::LookupError;
use stagger_operations::{OperationError, OperationErrorKind};
use stagger_state::CommandError;

#[derive(Debug, thiserror::Error)]
#[error("{}", body.error)]
pub struct ApiError {
    pub(crate) status: StatusCode,
    /// True if the leader rejected a plan because the state that the plan read has changed.
    pub(crate) is_stale_plan: bool,
    /// True if the caller's session exists, but the groups file gives it no grant.
    pub(crate) is_suspended_session: bool,
    body: ErrorBody,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, error: impl ToString) -> Self {
        let body =
            ErrorBody { error: error.to_string(), problems: Vec::new(), reasons: Vec::new() };
        Self { status, is_stale_plan: false, is_suspended_session: false, body }
    }

    pub(crate) fn from_invalid_input(error: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(crate) fn from_unauthenticated(error: impl ToString) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, error)
    }

    pub(crate) fn from_suspended_session(error: impl ToString) -> Self {
        Self { is_suspended_session: true, ..Self::from_unauthenticated(error) }
    }

    pub(crate) fn from_forbidden(error: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub(crate) fn from_internal_error(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }

    /// Returns true if the error is transient, so that a retry of the request may succeed.
    pub fn is_retryable(&self) -> bool {
        self.status == StatusCode::SERVICE_UNAVAILABLE
    }
}

impl From<ClusterError> for ApiError {
    fn from(error: ClusterError) -> Self {
        let status = match &error {
            ClusterError::Rejected(
                CommandError::NoSuchJob(_)
                | CommandError::NoSuchPool(_)
                | CommandError::NoSuchTeam(_)
                | CommandError::NoSuchToken(_),
            ) => StatusCode::NOT_FOUND,
            ClusterError::Rejected(CommandError::InvalidParam(..)) => StatusCode::BAD_REQUEST,
            ClusterError::Rejected(CommandError::LaunchBlocked(_))
            | ClusterError::NoLeader
            | ClusterError::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            ClusterError::Rejected(_) | ClusterError::Membership(_) => StatusCode::CONFLICT,
            ClusterError::LogUnavailable(_) => StatusCode::GONE,
        };
        let is_stale_plan = matches!(error, ClusterError::Rejected(CommandError::Conflict));
        let mut api_error = Self { is_stale_plan, ..Self::new(status, &error) };
        if let ClusterError::Rejected(error) = &error {
            api_error.body.reasons.extend(error.diagnose_error().map(Into::into));
        }
        api_error
    }
}

impl From<OperationError> for ApiError {
    fn from(error: OperationError) -> Self {
        let status = match error.get_kind() {
            OperationErrorKind::InvalidInput => StatusCode::BAD_REQUEST,
            OperationErrorKind::InvalidDefinitions => StatusCode::UNPROCESSABLE_ENTITY,
            OperationErrorKind::Forbidden => StatusCode::FORBIDDEN,
            OperationErrorKind::NotFound => StatusCode::NOT_FOUND,
            OperationErrorKind::Conflict => StatusCode::CONFLICT,
            OperationErrorKind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let problems = error
            .get_diagnostics()
            .map_or_default(|diagnostics| diagnostics.iter().cloned().collect());
        let reasons = error.list_diagnoses().into_iter().map(Into::into).collect();
        let body = ErrorBody { error: error.to_string(), problems, reasons };
        Self { status, is_stale_plan: false, is_suspended_session: false, body }
    }
}

impl From<LookupError> for ApiError {
    fn from(error: LookupError) -> Self {
        Self::from_internal_error(error)
    }
}

impl From<stagger_model::SearchLimitError> for ApiError {
    fn from(error: stagger_model::SearchLimitError) -> Self {
        Self::from_invalid_input(error.to_string())
    }
}

impl From<tokio::task::JoinError> for ApiError {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::from_internal_error(error)
    }
}

impl From<std::io::Error> for ApiError {
    fn from(error: std::io::Error) -> Self {
        Self::from_internal_error(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self.body)).into_response()
    }
}

impl OperationOutput for ApiError {
    type Inner = ErrorBody;

    fn operation_response(
        context: &mut GenContext,
        operation: &mut Operation,
    ) -> Option<openapi::Response> {
        Some(openapi::Response {
            description: "Error response. A request that failed with status 503 can be retried"
                .into(),
            ..Json::<ErrorBody>::operation_response(context, operation)?
        })
    }
}

#[cfg(test)]
mod remedy_tests;

#[cfg(test)]
mod tests {
    use axum::body::to_bytes;

    use super::*;

    #[test]
    fn maps_cluster_errors_to_status_codes() {
        for (error, expected_status) in [
            (CommandError::NoSuchJob("a".parse().unwrap()).into(), 404),
            (CommandError::Conflict.into(), 409),
            (ClusterError::Membership("rejected".into()), 409),
            (ClusterError::LogUnavailable("deleted".into()), 410),
            (ClusterError::NoLeader, 503),
        ] {
            let error = ApiError::from(error);
            assert_eq!(error.status, expected_status, "{error}");
            assert_eq!(error.is_retryable(), expected_status == 503, "{error}");
        }
    }

    #[test]
    fn maps_operation_errors_to_status_codes() {
        for (error, expected_status) in [
            (OperationError::PruneWithoutTeam, 400),
            (OperationError::JobNotFound("a".parse().unwrap()), 404),
            (LookupError::Unavailable("I/O error".into()).into(), 500),
        ] {
            let message = error.to_string();
            let error = ApiError::from(error);
            assert_eq!((error.status.as_u16(), error.to_string()), (expected_status, message));
        }
    }

    #[test]
    fn marks_only_revision_conflict_as_stale_plan() {
        assert!(ApiError::from(ClusterError::from(CommandError::Conflict)).is_stale_plan);
        assert!(!ApiError::from(ClusterError::Membership("rejected".into())).is_stale_plan);
    }

    #[tokio::test]
    async fn sends_json_body_and_bearer_challenge() {
        let response = ApiError::from_unauthenticated("no token").into_response();
        assert_eq!(response.status(), StatusCode::UNAUTHORIZED);
        assert_eq!(response.headers()[WWW_AUTHENTICATE], "Bearer");
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        assert_eq!(body, r#"{"error":"no token"}"#);

        let response = ApiError::from_forbidden("wrong team").into_response();
        assert!(!response.headers().contains_key(WWW_AUTHENTICATE));
    }
}
