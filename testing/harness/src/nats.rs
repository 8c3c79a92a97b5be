use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;

use super::{DaemonProcess, TestEnvironment, find_tool, wait_until};

/// A cluster of one or more nats-server processes with JetStream enabled.
pub struct NatsCluster {
    nodes: Vec<NatsNode>,
}

struct NatsNode {
    process: Option<DaemonProcess>,
    command: Command,
    address: SocketAddr,
    store_directory: PathBuf,
}

impl NatsCluster {
    /// Starts `node_count` nodes. `program` is a binary in `target/tools`, and `flags` are passed to every node.
    pub fn start_cluster(
        environment: &TestEnvironment,
        program: &str,
        node_count: u16,
        flags: &[&str],
    ) -> Self {
        let format_route = |node| format!("nats://{}", environment.get_address(6220 + node));
        let node = |node| {
            let (address, store_directory) = (
                environment.get_address(4220 + node),
                environment.get_path(&format!("nats{node}")),
            );
            let mut command = Command::new(find_tool(program));
            command
                .current_dir(environment.get_path(""))
                .args(flags)
                .arg("--jetstream")
                .arg("--store_dir")
                .arg(&store_directory);
            command.args([
                "--addr",
                &address.ip().to_string(),
                "--port",
                &address.port().to_string(),
            ]);
            if node_count > 1 {
                let routes: Vec<_> =
                    (1..=node_count).filter(|&other| other != node).map(format_route).collect();
                command.args(["--name", &format!("nats{node}"), "--cluster_name", "test"]);
                // With advertised addresses, clients would bypass the proxies.
                command.args([
                    "--cluster",
                    &format_route(node),
                    "--routes",
                    &routes.join(","),
                    "--no_advertise",
                ]);
            }
            NatsNode { process: None, command, address, store_directory }
        };
        let mut nats = Self { nodes: (1..=node_count).map(node).collect() };
        nats.start_stopped_nodes();
        nats
    }

    pub fn list_addresses(&self) -> Vec<SocketAddr> {
        self.nodes.iter().map(|node| node.address).collect()
    }

    pub fn format_url(&self) -> String {
        format_urls(self.list_addresses())
    }

    pub fn kill_node(&mut self, index: usize) {
        self.nodes[index].process = None;
    }

    pub fn kill_all_nodes(&mut self) {
        (0..self.nodes.len()).for_each(|index| self.kill_node(index));
    }

    /// Kills every node, and deletes its data.
    pub fn delete_node_data(&mut self) {
        self.kill_all_nodes();
        self.nodes.iter().for_each(|node| std::fs::remove_dir_all(&node.store_directory).unwrap());
    }

    pub fn start_stopped_nodes(&mut self) {
        self.start_first_nodes(self.nodes.len());
    }

    /// Starts the stopped nodes whose index is below `node_count`.
    pub fn start_first_nodes(&mut self, node_count: usize) {
        let nodes = &mut self.nodes[..node_count];
        for NatsNode { process, command, store_directory, .. } in &mut *nodes {
            process.get_or_insert_with(|| {
                DaemonProcess::spawn_command(command, store_directory.with_extension("log"))
            });
        }
        wait_until("the NATS nodes to accept connections", || {
            nodes.iter().all(|node| TcpStream::connect(node.address).is_ok())
        });
    }
}

pub(super) fn format_urls(addresses: impl IntoIterator<Item = SocketAddr>) -> String {
    addresses.into_iter().map(|address| format!("nats://{address}")).collect::<Vec<_>>().join(",")
}
