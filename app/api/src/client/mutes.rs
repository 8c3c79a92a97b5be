//! The routes of mutes.

use reqwest::Method;

use super::transport::ApiRequest;
use super::{ApiClient, Result};
use crate::{
    ChangeCountResponse, ListMutesParams, MuteBody, MuteColumn, MuteResponse, PagedQuery,
    UnmuteBody,
};

impl ApiClient {
    pub async fn list_mutes(
        &self,
        query: &PagedQuery<ListMutesParams, MuteColumn>,
    ) -> Result<Vec<MuteResponse>> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, "/mutes").with_query(query)).await
    }

    pub async fn add_mute(&self, body: &MuteBody) -> Result<()> {
        let request = ApiRequest::new(Method::POST, "/mute").with_body(body);
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn remove_mute(&self, body: &UnmuteBody) -> Result<ChangeCountResponse> {
        self.transport.fetch_json(ApiRequest::new(Method::POST, "/unmute").with_body(body)).await
    }
}
