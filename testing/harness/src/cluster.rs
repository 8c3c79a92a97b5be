use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::Deref;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::environment::parse_metric;
use super::nats::format_urls;
use super::{
    CliInvocation, DaemonProcess, FakeClock, NatsCluster, NetworkEndpoint, ProxyNetwork,
    TestEnvironment, wait_for_value, wait_until,
};

/// The time after which a poll for the leader skips a server, because a suspended server never responds.
const LEADER_PROBE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct ClusterConfig {
    pub servers: u16,
    pub workers: u16,
    pub slots: u32,
    pub nats_program: String,
    pub nats_nodes: u16,
    /// Routes all connections through [`TestCluster::network`].
    pub is_proxied: bool,
    pub server_flags: String,
    pub worker_flags: String,
    /// If set, each server uses a clock from [`TestCluster::clocks`] that is this many seconds ahead of the system clock.
    pub clock_offset: Option<i64>,
    /// A delay added to every disk sync of each server.
    pub sync_delay: Option<Duration>,
}

impl Default for ClusterConfig {
    fn default() -> Self {
        Self {
            servers: 3,
            workers: 1,
            slots: 8,
            nats_program: "nats-server".into(),
            nats_nodes: 1,
            is_proxied: false,
            server_flags: String::new(),
            worker_flags: String::new(),
            clock_offset: None,
            sync_delay: None,
        }
    }
}

/// Server and worker processes, numbered from 1, and a NATS cluster. Removing a process from its map kills it.
pub struct TestCluster {
    pub servers: BTreeMap<u16, DaemonProcess>,
    pub workers: BTreeMap<u16, DaemonProcess>,
    pub nats: NatsCluster,
    pub network: ProxyNetwork,
    pub clocks: BTreeMap<u16, FakeClock>,
    pub config: ClusterConfig,
    environment: TestEnvironment,
}

impl Deref for TestCluster {
    type Target = TestEnvironment;

    fn deref(&self) -> &TestEnvironment {
        &self.environment
    }
}

impl TestCluster {
    pub fn start_cluster(binary: impl AsRef<Path>, config: ClusterConfig) -> Self {
        Self::start_in_environment(TestEnvironment::new(binary, config.servers), config)
    }

    pub fn start_in_environment(environment: TestEnvironment, config: ClusterConfig) -> Self {
        let mut cluster = Self::start_nats(environment, config);
        cluster.start_stopped_processes();
        cluster.wait_until_healthy();
        cluster
    }

    /// Starts NATS and the proxies, but no server or worker.
    pub fn start_nats(environment: TestEnvironment, config: ClusterConfig) -> Self {
        let create_clock = |id| {
            Some((id, FakeClock::new(&environment, &format!("server{id}"), config.clock_offset?)))
        };
        let mut cluster = Self {
            servers: BTreeMap::new(),
            workers: BTreeMap::new(),
            nats: NatsCluster::start_cluster(
                &environment,
                &config.nats_program,
                config.nats_nodes,
                &[],
            ),
            network: ProxyNetwork::default(),
            clocks: (1..=config.servers).filter_map(create_clock).collect(),
            config,
            environment,
        };
        if cluster.config.is_proxied {
            cluster.start_proxies();
        }
        cluster
    }

    /// Replaces the binary of the commands, servers and workers that are started afterwards.
    pub fn set_binary(&mut self, binary: &Path) {
        self.environment.set_binary(binary);
    }

    pub fn list_endpoints(&self) -> Vec<NetworkEndpoint> {
        let servers = (1..=self.config.servers).map(NetworkEndpoint::Server);
        servers.chain((1..=self.config.workers).map(NetworkEndpoint::Worker)).collect()
    }

    fn start_proxies(&mut self) {
        for endpoint in self.list_endpoints() {
            for (proxy, node) in
                self.list_nats_addresses(endpoint).into_iter().zip(self.nats.list_addresses())
            {
                self.network.start_proxy(proxy, Some(endpoint), (NetworkEndpoint::Nats, node));
            }
            if let NetworkEndpoint::Server(id) = endpoint {
                self.network.start_proxy(
                    self.get_peer_address(id),
                    None,
                    (endpoint, self.environment.get_server_address(id)),
                );
            }
        }
    }

    fn list_nats_addresses(&self, endpoint: NetworkEndpoint) -> Vec<SocketAddr> {
        let first_port = match endpoint {
            NetworkEndpoint::Server(id) if self.config.is_proxied => 14_000 + 10 * id,
            NetworkEndpoint::Worker(id) if self.config.is_proxied && id <= self.config.workers => {
                15_000 + 10 * id
            }
            _ => return self.nats.list_addresses(),
        };
        (first_port..)
            .take(self.config.nats_nodes.into())
            .map(|port| self.get_address(port))
            .collect()
    }

    fn get_peer_address(&self, id: u16) -> SocketAddr {
        if self.config.is_proxied {
            self.get_address(17_400 + id)
        } else {
            self.get_server_address(id)
        }
    }

    pub fn build_server_command(&self, id: u16) -> CliInvocation {
        let peers = (1..=self.config.servers.max(id))
            .map(|id| format!("{id}={}", self.get_peer_address(id)));
        let command = self.build_command(&format!(
            "server --id {id} --data server{id} --listen {} --peers {} --nats {} {}",
            self.get_server_address(id),
            peers.collect::<Vec<_>>().join(","),
            format_urls(self.list_nats_addresses(NetworkEndpoint::Server(id))),
            self.config.server_flags,
        ));
        let command =
            self.config.sync_delay.into_iter().fold(command, CliInvocation::with_sync_delay);
        self.clocks.get(&id).into_iter().fold(command, CliInvocation::with_clock)
    }

    pub fn build_worker_command(&self, id: u16) -> CliInvocation {
        let (nats, slots) =
            (format_urls(self.list_nats_addresses(NetworkEndpoint::Worker(id))), self.config.slots);
        self.build_command(&format!(
            "worker --data worker{id} --label id={id} --slots {slots} --nats {nats} {}",
            self.config.worker_flags
        ))
    }

    pub fn start_server(&mut self, id: u16) {
        self.servers.insert(id, self.build_server_command(id).spawn_daemon(&format!("server{id}")));
    }

    pub fn start_worker(&mut self, id: u16) {
        self.workers.insert(id, self.build_worker_command(id).spawn_daemon(&format!("worker{id}")));
    }

    /// Starts the servers and workers that are not running.
    pub fn start_stopped_processes(&mut self) {
        for endpoint in self.list_endpoints() {
            match endpoint {
                NetworkEndpoint::Server(id) if !self.servers.contains_key(&id) => {
                    self.start_server(id)
                }
                NetworkEndpoint::Worker(id) if !self.workers.contains_key(&id) => {
                    self.start_worker(id)
                }
                _ => {}
            }
        }
    }

    /// Kills a server, and deletes its data.
    pub fn delete_server_data(&mut self, id: u16) {
        self.servers.remove(&id);
        std::fs::remove_dir_all(self.get_path(&format!("server{id}"))).unwrap();
    }

    /// Sets every server's clock to `offset_seconds`, and runs `stagger cluster confirm-clock`.
    pub fn set_confirmed_clock_offset(&self, offset_seconds: i64) {
        self.clocks.values().for_each(|clock| clock.set_offset(offset_seconds));
        wait_until("the leader to accept the confirmation of its clock", || {
            self.build_command("cluster confirm-clock").try_run_command().is_ok()
        });
    }

    /// Returns the command of a server that has the ID `id` and the data directory `directory`, but the address of server 9.
    pub fn build_relocated_server_command(&self, id: u16, directory: &str) -> CliInvocation {
        let address = self.get_server_address(9);
        let peers = (1..=self.config.servers).map(|peer| {
            format!("{peer}={}", if peer == id { address } else { self.get_peer_address(peer) })
        });
        self.build_command(&format!(
            "server --id {id} --data {directory} --listen {address} --peers {} --nats {}",
            peers.collect::<Vec<_>>().join(","),
            self.nats.format_url(),
        ))
    }

    /// Copies the data directory of the running server `id` to `directory`. The server is suspended, so that the copy is consistent.
    pub fn copy_server_data(&self, id: u16, directory: &str) {
        let [source, target] = [&format!("server{id}"), directory].map(|name| self.get_path(name));
        self.servers[&id].send_signal(Signal::SIGSTOP);
        let status = Command::new("cp").arg("-aT").args([source, target]).status().unwrap();
        self.servers[&id].send_signal(Signal::SIGCONT);
        assert!(status.success(), "cannot copy the data directory of server {id}: {status}");
    }

    /// Waits for a leader, and returns its ID. If two servers report leadership, returns the server with the higher Raft term.
    pub fn find_leader(&self) -> u16 {
        self.find_leader_with_term().0
    }

    fn find_leader_with_term(&self) -> (u16, u64) {
        // Both metrics are from one response, so that a deposed leader is not paired with the term of its successor.
        let read_leader_term = |&id: &u16| {
            let (_, page) = self.fetch_page_with_timeout(id, "/metrics", LEADER_PROBE_TIMEOUT)?;
            let term = parse_metric(&page, "stagger_raft_term")?;
            (parse_metric(&page, "stagger_leader")? == 1).then_some((id, term))
        };
        wait_for_value("a leader", || {
            self.servers.keys().filter_map(read_leader_term).max_by_key(|&(_, term)| term)
        })
    }

    pub fn find_follower(&self) -> u16 {
        let leader = self.find_leader();
        self.servers.keys().copied().find(|&id| id != leader).unwrap_or_else(|| {
            panic!(
                "no follower is running: server {leader}, the leader, is the only running server"
            )
        })
    }

    /// Makes every running server take a snapshot, and returns each server's state digest in the order of the server IDs.
    pub fn collect_state_digests(&self) -> Vec<String> {
        let leader = self.find_leader();
        let (status_code, body) =
            self.call_api(leader, "POST /backup/snapshot", &Value::Null, None);
        assert_eq!(status_code, 200, "{body}");
        let snapshot_index = self.read_metric(leader, "stagger_raft_snapshot_index");
        wait_for_value("every server to take a snapshot of the same entry", || {
            let (_, servers) = self.call_api(leader, "GET /cluster/servers", &Value::Null, None);
            let servers = servers.as_array()?;
            let index = servers[0]["snapshot_index"].as_u64();
            let get_digest = |server: &Value| {
                let is_comparable =
                    index >= snapshot_index && server["snapshot_index"].as_u64() == index;
                server["state_digest"].as_str().filter(|_| is_comparable).map(Into::into)
            };
            servers.iter().map(get_digest).collect()
        })
    }

    pub fn read_term(&self) -> u64 {
        self.find_leader_with_term().1
    }

    /// Waits until every running server is an up-to-date voter, all workers are registered, and launching is enabled.
    #[track_caller]
    pub fn wait_until_healthy(&mut self) {
        wait_until("a healthy cluster", || {
            for process in self.servers.values_mut().chain(self.workers.values_mut()) {
                assert!(!process.has_exited(), "{}", process.read_output());
            }
            // The leader counts a killed worker until its lease expires, so `stagger_workers` does not show that it restarted.
            self.workers.values().all(|worker| worker.read_output().contains(" has started"))
                && self.servers.keys().all(|&id| self.is_ready(id))
                && self.check_health() == Some(true)
        });
    }

    fn check_health(&self) -> Option<bool> {
        let leader = self.find_leader();
        let servers = self
            .build_command("cluster --format csv")
            .with_env("STAGGER_URL", self.get_url(leader))
            .try_run_command()
            .ok()?;
        let voters =
            servers.lines().filter(|row| row.contains(",true,") && !row.contains("learner"));
        Some(
            voters.count() == self.servers.len()
                && self.read_metric(leader, "stagger_launching_held")? == 0
                && self.read_metric(leader, "stagger_workers")? >= self.workers.len() as u64,
        )
    }
}
