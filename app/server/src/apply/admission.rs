//! Bounds the number of applies that one server holds in memory, and shares them between teams.

use std::sync::{Arc, LazyLock};

use aide::OperationInput;
use aide::generate::GenContext;
use aide::openapi::Operation;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::http::request::Parts;
use stagger_admission::{FairPermit, FairQuota, FairSemaphore, QuotaPermit, Tenant};
use stagger_model::{Role, Team};
use tokio::task::{JoinError, spawn_blocking};

use crate::auth::DryRunCaller;
use crate::error::ApiError;
use crate::origin::get_header;
use crate::state::AppState;

/// Twice the maximum size of a job file.
pub(crate) const MAX_APPLY_BODY_MIB: usize = 256;
const MAX_APPLY_BODY_BYTES: usize = MAX_APPLY_BODY_MIB << 20;

/// Bounds the bodies of the applies that are being received, waiting or running. One tenant's share fits the largest body.
static BODY_QUOTA: LazyLock<Arc<FairQuota>> =
    LazyLock::new(|| FairQuota::new(2 * MAX_APPLY_BODY_BYTES));

/// A small file can expand to 512 MiB. A team runs one apply at a time, so a second permit is always left for the other teams.
const MAX_CONCURRENT_APPLIES: usize = 2;

/// Every permit is reserved for a tenant that holds none.
static APPLY_PERMITS: FairSemaphore = FairSemaphore::new(0, MAX_CONCURRENT_APPLIES);

/// A caller of `POST /apply` whose body has been admitted, before that body is read.
pub(crate) struct ApplyAdmission {
    pub caller: DryRunCaller,
    body_permit: Arc<QuotaPermit>,
}

/// The permits of one apply. Its threads and tasks continue if the client disconnects, so each of them owns a clone.
#[derive(Clone)]
pub(crate) struct ApplyPermit {
    pub tenant: Tenant,
    _permits: Arc<(FairPermit<'static>, Arc<QuotaPermit>)>,
}

/// Runs `compute` on a blocking thread. If the caller is cancelled, `permit` is released only after the result has been dropped.
pub(crate) async fn run_with_permit<T: Send + 'static>(
    permit: impl Send + 'static,
    compute: impl FnOnce() -> T + Send + 'static,
) -> Result<T, JoinError> {
    Ok(spawn_blocking(move || (compute(), permit)).await?.0)
}

impl FromRequestParts<AppState> for ApplyAdmission {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, app: &AppState) -> Result<Self, ApiError> {
        let caller = DryRunCaller::from_request_parts(parts, app).await?;
        let body_bytes = get_header(parts, CONTENT_LENGTH.as_str())
            .and_then(|length| length.parse().ok())
            .map_or(MAX_APPLY_BODY_BYTES, |length: usize| length.min(MAX_APPLY_BODY_BYTES));
        let permit = BODY_QUOTA.try_acquire_permit(&caller.get_tenant(), body_bytes);
        let body_permit = permit.map(Arc::new).ok_or_else(|| {
            ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!(
                    "too many concurrent applies: their files use the token's share of this server's {} MiB for them: retry after some have finished",
                    2 * MAX_APPLY_BODY_MIB
                ),
            )
        })?;
        // `JsonBody` retains the permit while it parses the body.
        parts.extensions.insert(body_permit.clone());
        Ok(Self { caller, body_permit })
    }
}

impl OperationInput for ApplyAdmission {
    fn operation_input(context: &mut GenContext, operation: &mut Operation) {
        DryRunCaller::operation_input(context, operation);
    }
}

impl ApplyAdmission {
    /// A dry run for a team that the caller may only read is charged to the caller, so that it cannot delay that team's applies.
    pub async fn acquire_permit(&self, team: Option<&Team>) -> ApplyPermit {
        let deploy_scope = self.caller.grant.get_scope(Role::Deploy);
        let tenant = match team.filter(|team| deploy_scope.contains_team(team)) {
            Some(team) => Tenant::Team(team.clone()),
            None => self.caller.get_tenant(),
        };
        let permit = APPLY_PERMITS.acquire_permit(&tenant).await;
        ApplyPermit { tenant, _permits: Arc::new((permit, self.body_permit.clone())) }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn admits_two_applies_of_different_teams() {
        let try_acquire = |team: &str| {
            APPLY_PERMITS.acquire_permit(&Tenant::from_team(team.parse().ok())).now_or_never()
        };
        let permits = ["a", "a", "b", "c"].map(try_acquire);
        assert_eq!(permits.each_ref().map(Option::is_some), [true, false, true, false]);
        drop(permits);
        assert!(try_acquire("c").is_some());
    }

    #[tokio::test]
    async fn retains_permit_until_cancelled_computation_ends() {
        static PERMITS: FairSemaphore = FairSemaphore::new(0, 1);
        let tenant = Tenant::from_team(None);
        let (sender, receiver) = std::sync::mpsc::channel();
        let permit = PERMITS.acquire_permit(&tenant).await;
        assert!(run_with_permit(permit, move || receiver.recv()).now_or_never().is_none());
        assert!(PERMITS.acquire_permit(&tenant).now_or_never().is_none());
        sender.send(()).unwrap();
        PERMITS.acquire_permit(&tenant).await;
    }
}
