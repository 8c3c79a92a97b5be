//! The routes of `/impact`.

use reqwest::Method;
use stagger_model::{JobName, LaunchName};

use super::transport::ApiRequest;
use super::{ApiClient, Result};
use crate::{Impact, ImpactColumn, ImpactParams, PagedQuery};

type ImpactQuery = PagedQuery<ImpactParams, ImpactColumn>;

impl ApiClient {
    pub async fn get_job_impact(&self, job: &JobName, query: &ImpactQuery) -> Result<Impact> {
        let request = ApiRequest::new(Method::GET, format!("/jobs/{job}/impact"));
        self.transport.fetch_json(request.with_query(query)).await
    }

    pub async fn get_run_impact(&self, launch: &LaunchName, query: &ImpactQuery) -> Result<Impact> {
        let request = ApiRequest::new(Method::GET, format!("/runs/{launch}/impact"));
        self.transport.fetch_json(request.with_query(query)).await
    }
}
