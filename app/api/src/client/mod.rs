//! A client of the HTTP API, with one method for each route.

mod error;
mod failures;
mod impact;
mod mutes;
mod notifications;
mod session;
mod transport;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use reqwest::Method;
use stagger_model::{JobName, LaunchName, PoolName};
use url::Url;

pub use error::{ClientError, ServerRequestError};
use transport::{ApiRequest, HttpTransport};

use crate::{
    AddServerBody, ApplyDiff, ApplyRequest, AttemptParams, AttemptResponse, BackfillRequest,
    BackfillResponse, BackfillStatus, ChangeCountResponse, ClusterStatus, CreateTokenBody,
    CreateTokenResponse, DependencyParams, DependencyResponse, ForecastParams, ForecastReport,
    HistoryFile, JobDefinition, JobExplanationResponse, JobSummary, ListJobsParams, ListRunsParams,
    ListWorkersParams, LogParams, PlannedLaunch, PoolResponse, QueryBody, RebalanceRequest,
    RebalanceResponse, ReplaceServerBody, RerunRequest, RerunResponse, ResolveRequest, RunResponse,
    SelectionBody, ServerId, ServerStatus, SignInLinkResponse, TaskResponse, TokenSummary,
    TriggerRequest, TriggerResponse, UnresolvedOutcomes, WaitParams, WorkerResponse,
};

type Result<T> = std::result::Result<T, ClientError>;

/// Sends each request to the first available server. A write request is applied at most once, even if it is retried.
pub struct ApiClient {
    transport: HttpTransport,
}

impl ApiClient {
    /// `servers` are tried in order. `token` is sent to all of them, so the caller must verify that their transport is secure.
    pub fn new(http: reqwest::Client, servers: Vec<Url>, token: Option<String>) -> Self {
        Self { transport: HttpTransport { http, servers, token, report_lost_file: |_| {} } }
    }

    /// Sets the function that receives the path of a lost history file, for each response that may lack rows of that file.
    pub fn with_lost_file_reporter(self, report_lost_file: fn(&str)) -> Self {
        Self { transport: HttpTransport { report_lost_file, ..self.transport } }
    }

    pub async fn get_status(&self) -> Result<ClusterStatus> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, "/status")).await
    }

    pub async fn list_workers(&self, params: &ListWorkersParams) -> Result<Vec<WorkerResponse>> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, "/workers").with_query(params)).await
    }

    pub async fn list_jobs(&self, params: &ListJobsParams) -> Result<Vec<JobSummary>> {
        let request = ApiRequest::new(Method::GET, "/jobs").with_query(params);
        self.transport.fetch_json(request).await
    }

    pub async fn get_job(&self, job: &JobName) -> Result<JobDefinition> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, format!("/jobs/{job}"))).await
    }

    pub async fn explain_job(&self, job: &JobName) -> Result<JobExplanationResponse> {
        let request = ApiRequest::new(Method::GET, format!("/jobs/{job}/why"));
        self.transport.fetch_json(request).await
    }

    pub async fn explain_run(&self, launch: &LaunchName) -> Result<JobExplanationResponse> {
        let request = ApiRequest::new(Method::GET, format!("/runs/{launch}/why"));
        self.transport.fetch_json(request).await
    }

    pub async fn list_dependencies(
        &self,
        params: &DependencyParams,
    ) -> Result<Vec<DependencyResponse>> {
        let request = ApiRequest::new(Method::GET, "/dependencies").with_query(params);
        self.transport.fetch_json(request).await
    }

    pub async fn trigger_job(
        &self,
        job: &JobName,
        body: &TriggerRequest,
    ) -> Result<TriggerResponse> {
        let request = ApiRequest::new(Method::POST, format!("/jobs/{job}/trigger")).with_body(body);
        self.transport.fetch_json(request).await
    }

    pub async fn start_backfill(
        &self,
        job: &JobName,
        body: &BackfillRequest,
    ) -> Result<BackfillResponse> {
        let request = ApiRequest::new(Method::POST, format!("/jobs/{job}/backfills"))
            .mark_expensive()
            .with_body(body);
        self.transport.fetch_json(request).await
    }

    pub async fn list_backfills(
        &self,
        query: &crate::PagedQuery<crate::ListBackfillsParams, crate::BackfillColumn>,
    ) -> Result<Vec<BackfillStatus>> {
        let request = ApiRequest::new(Method::GET, "/backfills").with_query(query);
        self.transport.fetch_json(request).await
    }

    pub async fn cancel_backfill(
        &self,
        number: u64,
        body: &crate::CancelBackfillBody,
    ) -> Result<BackfillStatus> {
        let request = ApiRequest::new(Method::POST, format!("/backfills/{number}/cancel"));
        self.transport.fetch_json(request.with_body(body)).await
    }

    pub async fn list_unfinished_backfills(&self, job: &JobName) -> Result<Vec<BackfillStatus>> {
        let request = ApiRequest::new(Method::GET, format!("/jobs/{job}/backfills"));
        self.transport.fetch_json(request).await
    }

    pub async fn cancel_backfills(&self, job: &JobName) -> Result<()> {
        let request = ApiRequest::new(Method::DELETE, format!("/jobs/{job}/backfills"));
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn get_backfill_status(&self, number: u64) -> Result<BackfillStatus> {
        let request = ApiRequest::new(Method::GET, format!("/backfills/{number}"));
        self.transport.fetch_json(request).await
    }

    pub async fn apply_job_files(&self, body: &ApplyRequest) -> Result<ApplyDiff> {
        let request = ApiRequest::new(Method::POST, "/apply").mark_expensive().with_body(body);
        self.transport.fetch_json(request).await
    }

    pub async fn pause_jobs(&self, body: &SelectionBody) -> Result<ChangeCountResponse> {
        let request = ApiRequest::new(Method::POST, "/pause").with_body(body);
        self.transport.fetch_json(request).await
    }

    pub async fn resume_jobs(&self, body: &SelectionBody) -> Result<ChangeCountResponse> {
        let request = ApiRequest::new(Method::POST, "/resume").with_body(body);
        self.transport.fetch_json(request).await
    }

    pub async fn list_pools(&self) -> Result<Vec<PoolResponse>> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, "/pools")).await
    }

    pub async fn get_pool(&self, pool: &PoolName) -> Result<crate::PoolDetails> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, format!("/pools/{pool}"))).await
    }

    pub async fn close_breaker(&self, pool: &PoolName) -> Result<ChangeCountResponse> {
        let request = ApiRequest::new(Method::POST, format!("/pools/{pool}/close-breaker"));
        self.transport.fetch_json(request).await
    }

    pub async fn pause_pool(
        &self,
        pool: &PoolName,
        body: &crate::PausePoolBody,
    ) -> Result<ChangeCountResponse> {
        let request = ApiRequest::new(Method::POST, format!("/pools/{pool}/pause"));
        self.transport.fetch_json(request.with_body(body)).await
    }

    pub async fn resume_pool(&self, pool: &PoolName) -> Result<ChangeCountResponse> {
        let request = ApiRequest::new(Method::POST, format!("/pools/{pool}/resume"));
        self.transport.fetch_json(request).await
    }

    pub async fn list_runs(&self, params: &ListRunsParams) -> Result<Vec<RunResponse>> {
        let request = ApiRequest::new(Method::GET, "/runs").with_query(params);
        self.transport.fetch_json(request).await
    }

    pub async fn get_run(&self, launch: &LaunchName, params: &WaitParams) -> Result<RunResponse> {
        let request = ApiRequest::new(Method::GET, format!("/runs/{launch}")).with_query(params);
        self.transport.fetch_json(request).await
    }

    pub async fn list_tasks(&self, launch: &LaunchName) -> Result<Vec<TaskResponse>> {
        let request = ApiRequest::new(Method::GET, format!("/runs/{launch}/tasks"));
        self.transport.fetch_json(request).await
    }

    pub async fn list_attempts(
        &self,
        launch: &LaunchName,
        params: &AttemptParams,
    ) -> Result<Vec<AttemptResponse>> {
        let request =
            ApiRequest::new(Method::GET, format!("/runs/{launch}/attempts")).with_query(params);
        self.transport.fetch_json(request).await
    }

    /// Returns all bytes that the log currently has after `params.offset`.
    pub async fn read_log(&self, launch: &LaunchName, params: &LogParams) -> Result<Bytes> {
        let request =
            ApiRequest::new(Method::GET, format!("/runs/{launch}/log")).with_query(params);
        self.transport.fetch_bytes(request).await
    }

    pub async fn cancel_run(&self, launch: &LaunchName, force: bool) -> Result<()> {
        let params = crate::CancelParams { force };
        let request =
            ApiRequest::new(Method::POST, format!("/runs/{launch}/cancel")).with_query(&params);
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn list_unresolved_outcomes(
        &self,
        launch: &LaunchName,
    ) -> Result<UnresolvedOutcomes> {
        let request = ApiRequest::new(Method::GET, format!("/runs/{launch}/unresolved"));
        self.transport.fetch_json(request).await
    }

    pub async fn resolve_outcome(&self, launch: &LaunchName, body: &ResolveRequest) -> Result<()> {
        let request =
            ApiRequest::new(Method::POST, format!("/runs/{launch}/resolve")).with_body(body);
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn mark_task(
        &self,
        launch: &LaunchName,
        body: &crate::MarkRequest,
    ) -> Result<crate::MarkResponse> {
        let request = ApiRequest::new(Method::POST, format!("/runs/{launch}/mark"));
        self.transport.fetch_json(request.mark_expensive().with_body(body)).await
    }

    pub async fn start_rerun(&self, body: &RerunRequest) -> Result<RerunResponse> {
        let request = ApiRequest::new(Method::POST, "/rerun").mark_expensive().with_body(body);
        self.transport.fetch_json(request).await
    }

    pub async fn get_forecast(&self, params: &ForecastParams) -> Result<ForecastReport> {
        let request = ApiRequest::new(Method::GET, "/forecast").mark_expensive().with_query(params);
        self.transport.fetch_json(request).await
    }

    pub async fn list_planned_launches(
        &self,
        params: &ForecastParams,
    ) -> Result<Vec<PlannedLaunch>> {
        let request =
            ApiRequest::new(Method::GET, "/forecast/launches").mark_expensive().with_query(params);
        self.transport.fetch_json(request).await
    }

    pub async fn rebalance_jobs(&self, body: &RebalanceRequest) -> Result<RebalanceResponse> {
        let request = ApiRequest::new(Method::POST, "/rebalance").mark_expensive().with_body(body);
        self.transport.fetch_json(request).await
    }

    /// Returns the chunks of the result, encoded in `body.format`.
    pub async fn execute_query(
        &self,
        body: &QueryBody,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let request = ApiRequest::new(Method::POST, "/sql").with_body(body).mark_read_only();
        let response = self.transport.send_request(request).await?;
        Ok(response.bytes_stream().map_err(ClientError::IncompleteResult))
    }

    /// Returns the link's URL on the server that responded.
    pub async fn create_sign_in_link(&self) -> Result<Url> {
        let response =
            self.transport.send_request(ApiRequest::new(Method::POST, "/session/link")).await?;
        let server_url = response.url().clone();
        let SignInLinkResponse { path } = response.json().await?;
        Ok(server_url.join(&path)?)
    }

    pub async fn list_tokens(&self) -> Result<Vec<TokenSummary>> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, "/tokens")).await
    }

    pub async fn create_token(&self, body: &CreateTokenBody) -> Result<CreateTokenResponse> {
        let request = ApiRequest::new(Method::POST, "/tokens").with_body(body);
        self.transport.fetch_json(request).await
    }

    pub async fn revoke_token(&self, name: &JobName) -> Result<()> {
        let request = ApiRequest::new(Method::DELETE, format!("/tokens/{name}"));
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn list_servers(&self) -> Result<Vec<ServerStatus>> {
        self.transport.fetch_json(ApiRequest::new(Method::GET, "/cluster/servers")).await
    }

    pub async fn add_server(&self, body: &AddServerBody) -> Result<()> {
        let request = ApiRequest::new(Method::POST, "/cluster/servers").with_body(body);
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn replace_server(&self, id: ServerId, body: &ReplaceServerBody) -> Result<()> {
        let request =
            ApiRequest::new(Method::PUT, format!("/cluster/servers/{id}")).with_body(body);
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn remove_server(&self, id: ServerId) -> Result<()> {
        let request = ApiRequest::new(Method::DELETE, format!("/cluster/servers/{id}"));
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn transfer_leadership(&self, id: ServerId) -> Result<()> {
        let request = ApiRequest::new(Method::POST, format!("/cluster/servers/{id}/lead"));
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn confirm_clock(&self) -> Result<()> {
        let request = ApiRequest::new(Method::POST, "/cluster/confirm-clock");
        self.transport.send_request(request).await.map(drop)
    }

    pub async fn take_over_stream(&self) -> Result<()> {
        let request = ApiRequest::new(Method::POST, "/cluster/take-over");
        self.transport.send_request(request).await.map(drop)
    }

    /// Returns the chunks of a new snapshot.
    pub async fn create_snapshot(&self) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let request = ApiRequest::new(Method::POST, "/backup/snapshot").mark_expensive();
        Ok(self.transport.send_request(request).await?.bytes_stream().err_into())
    }

    /// Fails with [`ClientError::is_gone`] if no server can provide the blob.
    pub async fn download_blob(&self, key: stagger_model::blob::BlobKey) -> Result<Bytes> {
        let params = crate::BlobParams { team: key.team, id: key.id.to_string() };
        let request = ApiRequest::new(Method::GET, "/backup/blob").with_query(params);
        Ok(self.transport.send_request(request).await?.bytes().await?)
    }

    /// Returns the chunks of `file`.
    pub async fn download_history_file(
        &self,
        file: HistoryFile,
    ) -> Result<impl Stream<Item = Result<Bytes>> + use<>> {
        let request = ApiRequest::new(Method::GET, "/backup/history").with_query(file);
        Ok(self.transport.send_request(request).await?.bytes_stream().err_into())
    }
}
