//! Serves `/containerLogs/NAMESPACE/POD/CONTAINER`, the only kubelet route that the API server requires.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;

pub(super) type LogLines = Vec<(Timestamp, String)>;

/// A followed log is disconnected after this many new lines, as a real kubelet may do at any time.
const LINES_PER_STREAM: usize = 3;

#[derive(Clone, Default)]
pub(super) struct PodLogStore(Arc<Mutex<HashMap<String, watch::Receiver<LogLines>>>>);

impl PodLogStore {
    pub fn open_log(&self, pod: &str) -> watch::Sender<LogLines> {
        let (sender, receiver) = watch::channel(Vec::new());
        self.0.lock().insert(pod.into(), receiver);
        sender
    }

    pub async fn serve_logs(self, address: SocketAddr) {
        let certificate = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
        let key = PrivateKeyDer::try_from(certificate.signing_key.serialize_der()).unwrap();
        #[expect(deprecated, reason = "the ring provider requires only gcc to build")]
        let builder = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
        let config = builder
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(vec![certificate.cert.into()], key);
        let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
        let (listener, mut handlers) = (TcpListener::bind(address).await.unwrap(), JoinSet::new());
        while let Ok((socket, _)) = listener.accept().await {
            handlers.spawn(self.clone().handle_request(acceptor.clone(), socket));
        }
    }

    async fn handle_request(self, acceptor: TlsAcceptor, socket: TcpStream) -> io::Result<()> {
        let (mut stream, mut head) =
            (BufReader::new(acceptor.accept(socket).await?), String::new());
        while stream.read_line(&mut head).await? > "\r\n".len() {}
        let path = head.split(' ').nth(1).ok_or(io::ErrorKind::UnexpectedEof)?;
        let url = Url::parse(&format!("https://node{path}")).unwrap();
        let query: HashMap<_, _> = url.query_pairs().collect();
        let since = query.get("sinceTime").map_or(Timestamp::MIN, |time| time.parse().unwrap());
        let mut log = self.0.lock()[url.path().split('/').nth(3).unwrap()].clone();

        stream.write_all(b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n").await?;
        let (mut sent_count, last_line_index) = (0, log.borrow().len() + LINES_PER_STREAM);
        loop {
            let lines = log.borrow_and_update()[sent_count..].to_vec();
            sent_count += lines.len();
            for (timestamp, line) in lines.iter().filter(|(timestamp, _)| *timestamp >= since) {
                stream.write_all(format!("{timestamp:.9} {line}\n").as_bytes()).await?;
            }
            stream.flush().await?;
            if !query.contains_key("follow")
                || sent_count >= last_line_index
                || log.changed().await.is_err()
            {
                return stream.shutdown().await;
            }
        }
    }
}
