use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use stagger_bus::MessageBus;
use stagger_cluster::{MAX_SERVERS, ServerId, validate_address};

use crate::daemon::{
    NatsFlags, RunningServer, ServerFlags, ServerIdentity, SignalListener, raise_open_file_limit,
};
use crate::local;

#[derive(clap::Args)]
pub struct ServerArgs {
    /// This server's ID in --peers
    #[arg(long, env = "STAGGER_ID", value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(ServerId).range(1..))]
    id: ServerId,
    /// The IDs and addresses of all servers, including this one [default: only this server]
    #[arg(long, env = "STAGGER_PEERS", value_name = "1=ADDR,2=ADDR,3=ADDR", value_delimiter = ',')]
    peers: Vec<PeerAddress>,
    /// The directory for the Raft log, snapshots and history
    #[arg(long, env = "STAGGER_DATA", value_name = "DIR")]
    data: PathBuf,
    /// Comma-separated URLs of NATS servers with JetStream enabled
    #[arg(long, env = "STAGGER_NATS", value_name = "URL", hide_env_values = true)]
    nats: String,
    #[command(flatten)]
    server: ServerFlags,
    #[command(flatten)]
    nats_flags: NatsFlags,
}

#[derive(Clone)]
pub struct PeerAddress {
    pub id: ServerId,
    pub address: String,
}

impl FromStr for PeerAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text
            .trim()
            .split_once('=')
            .and_then(|(id, address)| Some((id.parse().ok().filter(|&id| id > 0)?, address)));
        let (id, address) =
            parts.ok_or_else(|| format!("expected ID=ADDR with a positive ID, such as 2=10.0.0.2:7400, but found `{text:.100}`"))?;
        Ok(Self { id, address: validate_address(address)? })
    }
}

impl ServerArgs {
    pub async fn run_server(self) -> Result<()> {
        let Self { id, peers: peer_list, data, nats, server, nats_flags } = self;
        let mut signals = SignalListener::new()?;
        let peers: BTreeMap<_, _> =
            peer_list.iter().map(|peer| (peer.id, peer.address.clone())).collect();
        ensure!(
            peers.len() == peer_list.len(),
            "--peers contains a duplicate server ID: {:?}",
            peer_list.iter().map(|peer| peer.id).collect::<Vec<_>>()
        );
        ensure!(
            peers.is_empty() || peers.contains_key(&id),
            "--peers must include this server, as {id}=ADDR, but lists only the server IDs {:?}",
            peers.keys().collect::<Vec<_>>()
        );
        ensure!(
            peers.len() <= MAX_SERVERS,
            "--peers lists {} servers, which exceeds the limit of {MAX_SERVERS} servers",
            peers.len()
        );

        raise_open_file_limit().context("cannot raise the open file limit")?;
        let identity = ServerIdentity {
            id,
            peers,
            data_directory: data,
            secret: local::require_secret()?,
            nats_certificate: nats_flags.nats_cert.clone(),
        };
        let bus = MessageBus::connect_nats(&nats_flags.into_options(nats)?).await?;
        let mut server = RunningServer::start_node(server, identity, bus, |_| {}).await?;
        server.node.set_launching_enabled(true);
        server.start_listeners();
        tokio::select! {
            error = server.wait_for_fatal_error() => return Err(error),
            () = signals.wait_for_signal() => server.node.shutdown_server().await,
        }
        Ok(())
    }
}
