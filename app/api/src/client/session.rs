//! The requests of `stagger login` and `stagger logout`.

use reqwest::{Method, StatusCode};
use url::Url;

use super::transport::{ApiRequest, get_base_url};
use super::{ApiClient, ClientError, Result, ServerRequestError};
use crate::{CLI_LOGIN_PATH, ChangeCountResponse, LoginCodeBody, LoginResponse, UserParams};

/// Exceeds the time for which a server waits for an election.
const LOGIN_REQUEST_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(30);

impl ApiClient {
    /// Returns the URL of the login page, with `query`, on the first server that responds.
    pub async fn find_login_page(&self, query: &[(&str, String)]) -> Result<Url> {
        let mut failures = Vec::new();
        for server in &self.transport.servers {
            let url = format!("{}{CLI_LOGIN_PATH}", get_base_url(server));
            let request = self.transport.http.get(url).query(query).timeout(LOGIN_REQUEST_TIMEOUT);
            match request.send().await {
                Ok(response) if response.status().is_success() => {
                    return Ok(response.url().clone());
                }
                // Release 0.1.0 responds to an unknown path with status 401.
                Ok(response)
                    if [StatusCode::NOT_FOUND, StatusCode::UNAUTHORIZED]
                        .contains(&response.status()) =>
                {
                    return Err(ClientError::NoSingleSignOn(server.authority().into()));
                }
                Ok(response) => failures.push(ServerRequestError::from_response(response).await),
                Err(error) => {
                    failures.push(ServerRequestError::from_transport_error(server, &error))
                }
            }
        }
        Err(ClientError::Unreachable(failures))
    }

    /// `login_page` is the result of [`Self::find_login_page`].
    pub async fn redeem_login_code(
        &self,
        login_page: &Url,
        body: &LoginCodeBody,
    ) -> Result<LoginResponse> {
        let request = self.transport.http.post(login_page.join("cli/token")?).json(body);
        let failure = match request.timeout(LOGIN_REQUEST_TIMEOUT).send().await {
            Ok(response) if response.status().is_success() => return Ok(response.json().await?),
            Ok(response) => ServerRequestError::from_response(response).await,
            Err(error) => ServerRequestError::from_transport_error(login_page, &error),
        };
        Err(ClientError::Rejected(failure))
    }

    /// Also succeeds if the session has already ended.
    pub async fn end_session(&self) -> Result<()> {
        match self.transport.send_request(ApiRequest::new(Method::DELETE, "/session")).await {
            Err(ClientError::Rejected(ServerRequestError::ErrorResponse {
                status: StatusCode::UNAUTHORIZED,
                ..
            })) => Ok(()),
            result => result.map(drop),
        }
    }

    pub async fn end_user_sessions(&self, params: &UserParams) -> Result<ChangeCountResponse> {
        let request = ApiRequest::new(Method::DELETE, "/sessions").with_query(params);
        self.transport.fetch_json(request).await
    }
}
