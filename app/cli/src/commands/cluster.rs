use anyhow::Result;
use stagger_api::{AddServerBody, ReplaceServerBody, ServerId};

use super::lists::ListFlags;
use super::server::PeerAddress;
use crate::connection::ConnectionFlags;
use crate::output::{print_message, select_columns};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct ClusterArgs {
    #[command(subcommand)]
    action: Option<ClusterAction>,
    #[command(flatten)]
    list: ListFlags,
}

#[derive(clap::Subcommand)]
enum ClusterAction {
    /// List servers (the default)
    List(ListFlags),
    /// Add a running server with an empty data directory to the cluster, as a voter
    Add(ServerAddressArgs),
    /// Replace the server that has this ID with a running server that has an empty data directory
    Replace(ServerAddressArgs),
    /// Remove a server from the cluster
    Remove(ServerIdArgs),
    /// Start a new epoch in a cluster that has stood down, which pauses its jobs as a restore does
    TakeOver(ConnectionFlags),
    /// Transfer leadership to a server
    Lead(ServerIdArgs),
    /// Confirm that the clock is correct after a jump, and resume launching
    ConfirmClock(ConnectionFlags),
}

#[derive(clap::Args)]
struct ServerAddressArgs {
    #[arg(value_name = "ID=ADDR")]
    server: PeerAddress,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(clap::Args)]
struct ServerIdArgs {
    id: ServerId,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl ClusterArgs {
    pub async fn execute_cluster_action(self) -> Result<()> {
        match self.action.unwrap_or(ClusterAction::List(self.list)) {
            ClusterAction::List(ListFlags { listing, connection }) => {
                let servers = connection.create_client()?.list_servers().await?;
                listing.print_rows(
                    servers,
                    select_columns![id, address, role, reachable, entries_behind],
                )?;
            }
            ClusterAction::Add(ServerAddressArgs { server, connection }) => {
                let PeerAddress { id, address } = server;
                connection.create_client()?.add_server(&AddServerBody { id, address }).await?;
                print_message(format!("added server {id}"));
            }
            ClusterAction::Replace(ServerAddressArgs { server, connection }) => {
                let PeerAddress { id, address } = server;
                connection
                    .create_client()?
                    .replace_server(id, &ReplaceServerBody { address })
                    .await?;
                print_message(format!("replaced server {id}"));
            }
            ClusterAction::Remove(ServerIdArgs { id, connection }) => {
                connection.create_client()?.remove_server(id).await?;
                print_message(format!("removed server {id}: stop its process now"));
            }
            ClusterAction::TakeOver(connection) => {
                connection.create_client()?.take_over_stream().await?;
                print_message(
                    "Started a new epoch, and paused every job. Unless `stagger status` reports another cluster, run `stagger resume --restored`.",
                );
            }
            ClusterAction::Lead(ServerIdArgs { id, connection }) => {
                connection.create_client()?.transfer_leadership(id).await?;
                print_message(format!("server {id} is the leader"));
            }
            ClusterAction::ConfirmClock(connection) => {
                connection.create_client()?.confirm_clock().await?;
                print_message("confirmed the clock jump");
            }
        }
        Ok(())
    }
}
