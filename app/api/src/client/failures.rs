//! The routes of unresolved failures.

use reqwest::Method;

use super::transport::ApiRequest;
use super::{ApiClient, Result};
use crate::{
    AcknowledgeBody, ChangeCountResponse, FailureColumn, FailureResponse, ListFailuresParams,
    PagedQuery,
};

impl ApiClient {
    pub async fn list_failures(
        &self,
        query: &PagedQuery<ListFailuresParams, FailureColumn>,
    ) -> Result<Vec<FailureResponse>> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, "/failures").with_query(query)).await
    }

    pub async fn acknowledge_failures(
        &self,
        body: &AcknowledgeBody,
    ) -> Result<ChangeCountResponse> {
        let request = ApiRequest::new(Method::POST, "/acknowledge").with_body(body);
        self.transport.fetch_json(request).await
    }
}
