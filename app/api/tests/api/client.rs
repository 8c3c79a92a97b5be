use stagger_api::{
    ApiClient, ClientError, IDEMPOTENCY_KEY, ListRunsParams, QueryBody, RerunRequest,
    TriggerRequest,
};
use stagger_model::RunState;
use tokio::net::TcpSocket;
use url::Url;

use crate::mock_server::MockResponse::{Disconnect, Hang, Respond};
use crate::mock_server::MockServer;

const NO_LEADER_BODY: &str = r#"{"error":"the cluster has no leader"}"#;

#[expect(deprecated, reason = "ring is the only crypto provider in the workspace")]
fn create_client(servers: &[&Url]) -> ApiClient {
    tokio_rustls::rustls::crypto::ring::default_provider().install_default().ok();
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    ApiClient::new(http, servers.iter().copied().cloned().collect(), Some("dummy".into()))
}

/// Returns a URL that refuses connections, and the socket that reserves its port.
fn reserve_closed_port() -> (Url, TcpSocket) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    (format!("http://{}", socket.local_addr().unwrap()).parse().unwrap(), socket)
}

#[tokio::test]
async fn sends_token_path_and_body_and_decodes_response() {
    let body = r#"{"launch":"sales.load@2027-01-02T23:00:00Z.t7","has_run":true}"#;
    let server = MockServer::start_with_replies(&[Respond(200, body)]).await;
    let request = TriggerRequest { params: [("region".into(), "eu".into())].into() };
    let (client, job) = (create_client(&[&server.url]), "sales.load".parse().unwrap());
    let response = client.trigger_job(&job, &request).await.unwrap();
    assert_eq!(response.launch.to_string(), "sales.load@2027-01-02T23:00:00Z.t7");
    let recorded = &server.list_requests()[0];
    assert_eq!(recorded.route, "POST /api/v1/jobs/sales.load/trigger");
    assert_eq!(recorded.headers["authorization"], "Bearer dummy");
    assert_eq!(recorded.body, r#"{"params":{"region":"eu"}}"#);
}

#[tokio::test]
async fn omits_unset_query_parameters() {
    let server = MockServer::start_with_replies(&[Respond(200, "[]")]).await;
    let params = ListRunsParams {
        state: Some(RunState::Failed),
        date: "2027-01-02".parse().ok(),
        ..Default::default()
    };
    assert_eq!(create_client(&[&server.url]).list_runs(&params).await.unwrap(), []);
    assert_eq!(server.list_requests()[0].route, "GET /api/v1/runs?state=failed&date=2027-01-02");
}

#[tokio::test]
async fn reuses_idempotency_key_only_for_retries() {
    let replies = [Respond(503, NO_LEADER_BODY), Disconnect, Respond(204, "")];
    let server = MockServer::start_with_replies(&replies).await;
    let client = create_client(&[&server.url]);
    client.confirm_clock().await.unwrap();
    client.confirm_clock().await.unwrap();
    let requests = server.list_requests();
    let keys: Vec<_> = requests.iter().map(|request| &request.headers[IDEMPOTENCY_KEY]).collect();
    assert_eq!(keys[..3], [keys[0]; 3]);
    assert_ne!(keys[3], keys[0]);
}

#[tokio::test]
async fn fails_over_from_closed_hung_and_unavailable_servers() {
    let (closed_url, _socket) = reserve_closed_port();
    let hung = MockServer::start_with_replies(&[Hang]).await;
    let unavailable = MockServer::start_with_replies(&[Respond(503, NO_LEADER_BODY)]).await;
    let healthy = MockServer::start_with_replies(&[Respond(200, r#"{"path":"/sign-in"}"#)]).await;
    let client = create_client(&[&closed_url, &hung.url, &unavailable.url, &healthy.url]);
    assert_eq!(client.create_sign_in_link().await.unwrap(), healthy.url.join("/sign-in").unwrap());
    assert_eq!([hung, unavailable, healthy].map(|server| server.list_requests().len()), [1; 3]);
}

#[tokio::test]
async fn returns_rejection_without_retry() {
    let replies = [Respond(403, r#"{"error":"requires admin"}"#), Respond(404, "<html>")];
    let server = MockServer::start_with_replies(&replies).await;
    let client = create_client(&[&server.url, &server.url]);
    assert_eq!(client.list_tokens().await.unwrap_err().to_string(), "requires admin");
    assert_eq!(
        client.list_tokens().await.unwrap_err().to_string(),
        format!(
            "{} returned HTTP 404 Not Found without a Stagger error body, and may not be a Stagger server",
            server.url.authority()
        )
    );
    assert_eq!(server.list_requests().len(), 2);
}

#[tokio::test]
async fn reports_unreachable_server() {
    let (url, _socket) = reserve_closed_port();
    let message = create_client(&[&url]).confirm_clock().await.unwrap_err().to_string();
    assert!(
        message.starts_with(&format!("cannot reach {}: Connection refused", url.authority())),
        "{message}"
    );
    assert!(message.ends_with("; start `stagger up`, or set STAGGER_URL"), "{message}");
}

#[tokio::test]
async fn warns_of_possible_execution_only_for_change_without_response() {
    let disconnecting = MockServer::start_with_replies(&[Disconnect]).await;
    let recovering =
        MockServer::start_with_replies(&[Disconnect, Respond(503, NO_LEADER_BODY)]).await;
    let (read_client, write_client) =
        (create_client(&[&disconnecting.url]), create_client(&[&recovering.url]));
    let query =
        QueryBody { query: "SELECT 1".into(), parameters: Vec::new(), format: None, limit: None };
    let (get_result, query_result, change_result) = tokio::join!(
        read_client.get_status(),
        read_client.execute_query(&query),
        write_client.confirm_clock()
    );
    for error in [get_result.err(), query_result.err()] {
        assert!(
            matches!(error, Some(ClientError::Unavailable { may_have_executed: false, .. })),
            "{error:?}"
        );
    }
    assert_eq!(
        change_result.unwrap_err().to_string(),
        "the cluster has no leader; the request may have been executed, so verify its result before retrying"
    );
}

#[tokio::test]
async fn does_not_resend_expensive_request_after_server_fails() {
    let (closed_url, _socket) = reserve_closed_port();
    let hung = MockServer::start_with_replies(&[Hang]).await;
    let unavailable = MockServer::start_with_replies(&[Respond(503, NO_LEADER_BODY)]).await;
    let failing = MockServer::start_with_replies(&[Disconnect]).await;
    let healthy = MockServer::start_with_replies(&[Respond(200, "{}")]).await;
    let client =
        create_client(&[&closed_url, &hung.url, &unavailable.url, &failing.url, &healthy.url]);
    let message = client.start_rerun(&RerunRequest::default()).await.unwrap_err().to_string();
    assert!(message.contains("the request was not resent"), "{message}");
    assert!(message.ends_with("verify its result before retrying"), "{message}");
    assert_eq!(
        [hung, unavailable, failing, healthy].map(|server| server.list_requests().len()),
        [0, 1, 1, 0]
    );
}
