//! Sends a test notification from the server that receives the request.

use std::collections::BTreeSet;

use axum::Json;
use futures::StreamExt;
use stagger_admission::FairSemaphore;
use stagger_api::TestNotificationResult;
use stagger_model::{Destination, JobName, Team};
use stagger_operations::OperationError;
use stagger_state::{ChangeRequest, NotificationContent};

use crate::auth::OperateCaller;
use crate::error::ApiError;
use crate::extract::PathParam;

/// With [`MAX_CONCURRENT_DELIVERIES`], this bounds the sockets that tests use.
static TEST_PERMITS: FairSemaphore = FairSemaphore::new(2, 1);
/// The number of destinations that one `notify` may have.
const MAX_CONCURRENT_DELIVERIES: usize = 10;

pub(super) async fn send_test_notification(
    caller: OperateCaller,
    PathParam(job): PathParam<JobName>,
) -> Result<Json<Vec<TestNotificationResult>>, ApiError> {
    caller.authorize_job(&job)?;
    let spec = caller.node.read_state(|state| Some(state.timetable.get_job(&job)?.spec.clone()));
    let spec = spec.ok_or_else(|| OperationError::JobNotFound(job.clone()))?;
    let destinations = BTreeSet::from_iter(spec.iter_destinations().cloned());
    if destinations.is_empty() {
        return Err(ApiError::from_invalid_input(format!(
            "job {job} has no destination: add `notify` to its definition"
        )));
    }
    let sender = caller.node.notification_sender.clone().ok_or_else(|| {
        ApiError::from_invalid_input("the server was started with --no-notifications")
    })?;
    let (action, target) = ("test-notification".into(), job.to_string());
    caller.commit_request(ChangeRequest::RecordAudit { action, target }).await?;

    let _permit = TEST_PERMITS.acquire_permit(&caller.get_tenant()).await;
    let (team, now) = (Team::from_job(&job), stagger_system::get_current_time());
    let content = NotificationContent::create_test(&job, now, &sender.public_url);
    let (sender, team, content) = (&sender, &team, &content);
    let send_content = |destination: Destination| async move {
        let result = sender.send_content(team, &destination, content).await;
        TestNotificationResult {
            format: destination.format,
            destination: destination.format_label(),
            error: result.err().map(|failure| failure.description),
        }
    };
    let results = futures::stream::iter(destinations).map(send_content);
    Ok(Json(results.buffered(MAX_CONCURRENT_DELIVERIES).collect().await))
}
