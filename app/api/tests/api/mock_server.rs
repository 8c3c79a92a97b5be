//! An HTTP server on a loopback port, which replies from a script and records the API requests.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use url::Url;

#[derive(Clone, Copy)]
pub enum MockResponse {
    Respond(u16, &'static str),
    /// Closes the connection without a response.
    Disconnect,
    /// Keeps the connection open without a response.
    Hang,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecordedRequest {
    /// The method and the request target, such as `GET /api/v1/status`.
    pub route: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub struct MockServer {
    pub url: Url,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl MockServer {
    /// Sends `replies` in order, and then repeats the final reply. `/healthz` requests hang if `replies[0]` is `Hang`.
    pub async fn start_with_replies(replies: &[MockResponse]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let server = Self { url, requests: Arc::default() };
        let (requests, mut replies) = (server.requests.clone(), VecDeque::from(replies.to_vec()));
        let probe_reply = match replies[0] {
            MockResponse::Hang => MockResponse::Hang,
            _ => MockResponse::Respond(200, ""),
        };
        tokio::spawn(async move {
            let mut hung_connections = Vec::new();
            loop {
                let mut connection = BufReader::new(listener.accept().await.unwrap().0);
                let Some(request) = read_request(&mut connection).await else { continue };
                let reply = if request.route == "GET /healthz" {
                    probe_reply
                } else {
                    requests.lock().unwrap().push(request);
                    if replies.len() > 1 { replies.pop_front().unwrap() } else { replies[0] }
                };
                match reply {
                    MockResponse::Respond(status, body) => {
                        let response = format!(
                            "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                            body.len()
                        );
                        connection.write_all(response.as_bytes()).await.ok();
                    }
                    MockResponse::Disconnect => {}
                    MockResponse::Hang => hung_connections.push(connection),
                }
            }
        });
        server
    }

    pub fn list_requests(&self) -> Vec<RecordedRequest> {
        self.requests.lock().unwrap().clone()
    }
}

/// Returns `None` if the client disconnects before the request is complete.
async fn read_request(connection: &mut BufReader<TcpStream>) -> Option<RecordedRequest> {
    let mut lines = (&mut *connection).lines();
    let route = lines.next_line().await.ok()??.strip_suffix(" HTTP/1.1")?.into();
    let mut headers = BTreeMap::<String, String>::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.into(), value.into());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |size| size.parse().unwrap())];
    connection.read_exact(&mut body).await.ok()?;
    Some(RecordedRequest { route, headers, body: String::from_utf8(body).unwrap() })
}
