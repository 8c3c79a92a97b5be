use reqwest::Method;
use stagger_model::JobName;

use super::{ApiClient, ApiRequest, Result};
use crate::TestNotificationResult;

impl ApiClient {
    pub async fn send_test_notification(
        &self,
        job: &JobName,
    ) -> Result<Vec<TestNotificationResult>> {
        let request = ApiRequest::new(Method::POST, format!("/jobs/{job}/test-notification"));
        self.transport.fetch_json(request).await
    }
}
