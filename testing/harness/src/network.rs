//! TCP proxies that simulate network partitions.
//!
//! Like TCP, they drop no data: blocked bytes are delivered when the link is unblocked.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{RUNTIME, block_on};

const BUFFER_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NetworkEndpoint {
    Server(u16),
    Worker(u16),
    Nats,
    Unknown,
}

type BlockedLinks = BTreeSet<(NetworkEndpoint, NetworkEndpoint)>;

#[derive(Default)]
pub struct ProxyNetwork {
    blocked: watch::Sender<BlockedLinks>,
    proxies: JoinSet<()>,
}

impl ProxyNetwork {
    /// Forwards `listen_address` to `target`. If `client` is `None`, it is identified by its first request's `User-Agent`.
    pub(super) fn start_proxy(
        &mut self,
        listen_address: SocketAddr,
        client: Option<NetworkEndpoint>,
        target: (NetworkEndpoint, SocketAddr),
    ) {
        let listener = block_on(TcpListener::bind(listen_address)).unwrap();
        let blocked = self.blocked.subscribe();
        let serve = async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(relay_connection(stream, client, target, blocked.clone()));
                while connections.try_join_next().is_some() {}
            }
        };
        self.proxies.spawn_on(serve, RUNTIME.handle());
    }

    pub fn block_link(&self, from: NetworkEndpoint, to: NetworkEndpoint) {
        self.blocked.send_modify(|blocked| blocked.extend([(from, to)]));
    }

    pub fn block_both_directions(&self, first: NetworkEndpoint, second: NetworkEndpoint) {
        self.block_link(first, second);
        self.block_link(second, first);
    }

    pub fn unblock_all_links(&self) {
        self.blocked.send_modify(BlockedLinks::clear);
    }
}

async fn relay_connection(
    inbound: TcpStream,
    client: Option<NetworkEndpoint>,
    (server, address): (NetworkEndpoint, SocketAddr),
    blocked: watch::Receiver<BlockedLinks>,
) -> io::Result<()> {
    let client = match client {
        Some(client) => client,
        None => identify_client(&inbound).await?,
    };
    let outbound = TcpStream::connect(address).await?;
    inbound.set_nodelay(true).and(outbound.set_nodelay(true))?;
    let ((inbound_reader, inbound_writer), (outbound_reader, outbound_writer)) =
        (inbound.into_split(), outbound.into_split());
    let (request_result, response_result) = tokio::join!(
        copy_bytes_unless_blocked(
            inbound_reader,
            outbound_writer,
            (client, server),
            blocked.clone()
        ),
        copy_bytes_unless_blocked(outbound_reader, inbound_writer, (server, client), blocked),
    );
    request_result.and(response_result)
}

async fn identify_client(stream: &TcpStream) -> io::Result<NetworkEndpoint> {
    let mut head = [0; 1024];
    let length = stream.peek(&mut head).await?;
    let head = String::from_utf8_lossy(&head[..length]);
    let id =
        head.split_once("stagger-server/").and_then(|(_, rest)| rest.lines().next()?.parse().ok());
    Ok(id.map_or(NetworkEndpoint::Unknown, NetworkEndpoint::Server))
}

async fn copy_bytes_unless_blocked(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    direction: (NetworkEndpoint, NetworkEndpoint),
    mut blocked: watch::Receiver<BlockedLinks>,
) -> io::Result<()> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        let read_result = from.read(&mut buffer).await;
        blocked
            .wait_for(|blocked| !blocked.contains(&direction))
            .await
            .map_err(io::Error::other)?;
        match read_result? {
            0 => return Ok(()),
            length => to.write_all(&buffer[..length]).await?,
        }
    }
}
