//! Bounds the memory of large responses that clients have not yet read.

use std::sync::{Arc, LazyLock};

use axum::body::{Body, HttpBody};
use axum::extract::Request;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use bytes::Bytes;
use stagger_admission::{FairQuota, QuotaPermit, Tenant};

use crate::error::ApiError;
use crate::listen::RequestAdmission;

/// A smaller response usually fits the socket's buffer at once, and the connection limit bounds their total.
pub(crate) const LARGE_RESPONSE_BYTES: usize = 128 * 1024;
/// One tenant can use half of this, which is an eighth of a server that has 2 GiB.
const MAX_UNREAD_BYTES: usize = 512 * 1024 * 1024;

static RESPONSE_QUOTA: LazyLock<Arc<FairQuota>> =
    LazyLock::new(|| FairQuota::new(MAX_UNREAD_BYTES));

pub(crate) fn reserve_response_memory(
    tenant: &Tenant,
    byte_count: usize,
) -> Result<QuotaPermit, ApiError> {
    RESPONSE_QUOTA.try_acquire_permit(tenant, byte_count).ok_or_else(|| {
        ApiError::new(
            StatusCode::SERVICE_UNAVAILABLE,
            format!(
                "too many large responses are unread: the token's team has used its share of this server's {} MiB for them: retry after some have been read",
                MAX_UNREAD_BYTES >> 20
            ),
        )
    })
}

struct ChargedBytes {
    bytes: Bytes,
    _permit: QuotaPermit,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Charges a large buffered response to its tenant until it has been written. It never rejects the response to a write,
/// which has already been executed.
pub(crate) async fn charge_buffered_response(
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let admission = request.extensions().get::<RequestAdmission>().cloned();
    let is_read = request.method() == Method::GET;
    let response = next.run(request).await;
    let byte_count = response.body().size_hint().exact().unwrap_or(0) as usize;
    let tenant = admission.as_ref().and_then(RequestAdmission::get_tenant);
    let Some(tenant) = tenant.filter(|_| byte_count >= LARGE_RESPONSE_BYTES) else {
        return Ok(response);
    };
    let permit = match reserve_response_memory(tenant, byte_count) {
        Err(_) if !is_read => return Ok(response),
        result => result?,
    };
    let (parts, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, usize::MAX).await;
    let bytes =
        ChargedBytes { bytes: bytes.map_err(ApiError::from_internal_error)?, _permit: permit };
    Ok(Response::from_parts(parts, Body::from(Bytes::from_owner(bytes))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_only_tenant_that_has_half_of_memory() {
        let [tenant, other_tenant] = ["a", "b"].map(|team| Tenant::Team(team.parse().unwrap()));
        let _permit = reserve_response_memory(&tenant, (256 << 20) - 1).unwrap();
        let last_permit = reserve_response_memory(&tenant, 1).unwrap();
        assert!(reserve_response_memory(&tenant, 1).is_err_and(|error| error.is_retryable()));
        assert!(reserve_response_memory(&other_tenant, 1).is_ok());
        drop(last_permit);
        assert!(reserve_response_memory(&tenant, 1).is_ok());
    }
}
