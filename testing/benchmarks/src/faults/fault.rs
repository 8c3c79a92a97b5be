//! Injects faults. Each fault lasts for a random duration, and the cluster is repaired between faults.

use std::ops::Range;
use std::time::Duration;

use clap::ValueEnum;
use stagger_harness::{NetworkEndpoint, Signal, wait_until};
use stagger_model::ProblemKind;

use super::FaultScenario;

/// The duration range of a server or NATS fault, which exceeds both an election and NATS's duplicate window.
const FAULT_MILLIS: Range<u64> = 1_200..2_500;
/// The duration range of a worker fault, which includes values below and above `LEASE` plus `LEASE_MARGIN`.
const WORKER_FAULT_MILLIS: Range<u64> = 1_500..5_500;
pub(super) const JITTER_MILLIS: Range<u64> = 0..1_000;
const CLOCK_STEP_SECONDS: i64 = 3 * 24 * 3_600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum FaultKind {
    KillLeader,
    KillFollower,
    KillAllServers,
    FreezeLeader,
    /// Suspend the leader so that its in-flight batch reaches NATS after the next leader's batch.
    FreezeLeaderInBatch,
    /// Kill the leader after NATS stores a batch, before the acknowledgement arrives.
    KillLeaderInBatch,
    /// Partition the leader from the other servers, but not from NATS.
    IsolateLeader,
    BlockLeaderOutbound,
    BlockLeaderInbound,
    IsolateLeaderFromNats,
    WipeVoter,
    RollingRestart,
    KillWorker,
    FreezeWorker,
    IsolateWorker,
    /// Delay the responses to a worker, while still delivering its heartbeats.
    BlockWorkerInbound,
    /// Kill one random NATS node.
    KillNats,
    WipeNats,
    /// Kill the leader, and immediately update every job.
    EditDuringFailover,
    /// Set a follower's clock three days ahead, and kill the leader.
    SkewFollowerClock,
    /// Set every server's clock three days ahead.
    StepAllClocks,
    /// Start a copy of a running server's data directory at another address.
    CloneServer,
    /// Truncate a server's Raft log or flip a bit in it. After the server has rejected the log, empty its data directory.
    CorruptLog,
    /// Restart a follower with an earlier copy of its data directory.
    RevertFollowerDisk,
    /// Restart every server with an earlier copy of its data directory. After the cluster has stood down, restore the current directories.
    RevertAllDisks,
    /// Restore a backup, start the copy with the cluster's NATS account, and resume its jobs.
    RestoreDrill,
    /// Start a worker on a copy of a running worker's data directory, and kill it after one of them is renamed.
    CloneWorker,
    /// Truncate a server's snapshot or flip a bit in it. After the server has rejected the snapshot, empty its data directory.
    CorruptSnapshot,
    /// Truncate one of a server's history files or flip a bit in it. The server replaces it with a peer's copy.
    CorruptHistoryFile,
}

impl FaultKind {
    /// Returns `count` faults: repeated random permutations of `kinds`.
    pub fn generate_sequence(kinds: &[Self], count: usize, seed: u64) -> Vec<Self> {
        let mut rng = fastrand::Rng::with_seed(seed);
        let generate_permutation = || {
            let mut permutation = kinds.to_vec();
            rng.shuffle(&mut permutation);
            permutation
        };
        std::iter::repeat_with(generate_permutation).flatten().take(count).collect()
    }

    pub(super) fn needs_fake_clocks(self) -> bool {
        matches!(self, Self::SkewFollowerClock | Self::StepAllClocks)
    }

    pub fn list_kinds() -> &'static [Self] {
        Self::value_variants()
    }
}

impl FaultScenario {
    pub(super) fn inject_fault(&mut self, fault: FaultKind) {
        self.sleep_for_random_duration(JITTER_MILLIS);
        let (leader, worker) =
            (self.cluster.find_leader(), self.rng.u16(1..=self.cluster.config.workers));
        let followers: Vec<_> =
            self.cluster.servers.keys().copied().filter(|&id| id != leader).collect();
        let (cluster, leader_endpoint) = (&mut self.cluster, NetworkEndpoint::Server(leader));
        let peers = followers.iter().copied().map(NetworkEndpoint::Server);
        match fault {
            FaultKind::KillLeader => drop(cluster.servers.remove(&leader)),
            FaultKind::KillFollower => drop(cluster.servers.remove(&followers[0])),
            FaultKind::KillAllServers => cluster.servers.clear(),
            FaultKind::FreezeLeader => cluster.servers[&leader].send_signal(Signal::SIGSTOP),
            FaultKind::FreezeLeaderInBatch => {
                cluster.network.block_link(leader_endpoint, NetworkEndpoint::Nats);
                self.wait_for_open_batch();
                self.cluster.servers[&leader].send_signal(Signal::SIGSTOP);
                self.sleep_for_random_duration(JITTER_MILLIS);
            }
            FaultKind::KillLeaderInBatch => {
                cluster.network.block_link(NetworkEndpoint::Nats, leader_endpoint);
                self.wait_for_open_batch();
                self.cluster.servers.remove(&leader);
            }
            FaultKind::IsolateLeader => {
                peers.for_each(|peer| cluster.network.block_both_directions(leader_endpoint, peer))
            }
            FaultKind::BlockLeaderOutbound => {
                peers.for_each(|peer| cluster.network.block_link(leader_endpoint, peer))
            }
            FaultKind::BlockLeaderInbound => {
                peers.for_each(|peer| cluster.network.block_link(peer, leader_endpoint))
            }
            FaultKind::IsolateLeaderFromNats => {
                cluster.network.block_both_directions(leader_endpoint, NetworkEndpoint::Nats)
            }
            FaultKind::WipeVoter => {
                cluster.delete_server_data(self.rng.u16(1..=cluster.config.servers))
            }
            FaultKind::RollingRestart => return self.restart_each_server(),
            FaultKind::KillWorker => drop(cluster.workers.remove(&worker)),
            FaultKind::FreezeWorker => cluster.workers[&worker].send_signal(Signal::SIGSTOP),
            FaultKind::IsolateWorker => cluster
                .network
                .block_both_directions(NetworkEndpoint::Worker(worker), NetworkEndpoint::Nats),
            FaultKind::BlockWorkerInbound => {
                cluster.network.block_link(NetworkEndpoint::Nats, NetworkEndpoint::Worker(worker))
            }
            FaultKind::KillNats => {
                cluster.nats.kill_node(self.rng.usize(..cluster.nats.list_addresses().len()))
            }
            FaultKind::WipeNats => self.delete_nats_data(),
            FaultKind::EditDuringFailover => {
                cluster.servers.remove(&leader);
                self.workload.edit_jobs(cluster);
            }
            FaultKind::SkewFollowerClock => {
                cluster.clocks[&followers[0]].set_offset(CLOCK_STEP_SECONDS);
                cluster.servers.remove(&leader);
            }
            FaultKind::StepAllClocks => {
                cluster.clocks.values().for_each(|clock| clock.set_offset(CLOCK_STEP_SECONDS))
            }
            FaultKind::CloneServer => return self.clone_server(),
            FaultKind::CorruptLog => return self.corrupt_log(),
            FaultKind::RevertFollowerDisk => return self.revert_follower_disk(followers[0]),
            FaultKind::RevertAllDisks => return self.revert_all_disks(),
            FaultKind::RestoreDrill => return self.run_restore_drill(),
            FaultKind::CloneWorker => return self.clone_worker(worker),
            FaultKind::CorruptSnapshot => return self.corrupt_snapshot(),
            FaultKind::CorruptHistoryFile => return self.corrupt_history_file(),
        }
        let is_worker_fault = matches!(
            fault,
            FaultKind::KillWorker | FaultKind::FreezeWorker | FaultKind::IsolateWorker
        );
        self.sleep_for_random_duration(if is_worker_fault {
            WORKER_FAULT_MILLIS
        } else {
            FAULT_MILLIS
        });
        if fault.needs_fake_clocks() {
            self.wait_for_problem(ProblemKind::ClockSkew);
        }
    }

    pub(super) fn repair_cluster(&mut self) {
        let cluster = &mut self.cluster;
        cluster.network.unblock_all_links();
        cluster.clocks.values().for_each(|clock| clock.set_offset(0));
        cluster
            .servers
            .values()
            .chain(cluster.workers.values())
            .for_each(|process| process.send_signal(Signal::SIGCONT));
        cluster.nats.start_stopped_nodes();
        cluster.start_stopped_processes();
        cluster.wait_until_healthy();
    }

    pub(super) fn sleep_for_random_duration(&mut self, millis: Range<u64>) {
        std::thread::sleep(Duration::from_millis(self.rng.u64(millis)));
    }

    /// Sleeps until just after the next whole second, when launches begin.
    pub(super) fn wait_for_open_batch(&mut self) {
        let next_second =
            stagger_harness::get_current_time().truncate_to_second() + Duration::from_secs(1);
        stagger_harness::sleep_until(next_second);
        self.sleep_for_random_duration(30..150);
    }

    fn restart_each_server(&mut self) {
        for id in 1..=self.cluster.config.servers {
            self.cluster.servers.remove(&id).unwrap().stop_gracefully();
            self.repair_cluster();
        }
    }

    pub(super) fn has_problem(&self, id: u16, kind: ProblemKind) -> bool {
        self.cluster.read_metric(id, &format!("stagger_problem{{kind=\"{kind}\"}}")) == Some(1)
    }

    /// Waits until a running server reports `kind`.
    #[track_caller]
    pub(super) fn wait_for_problem(&self, kind: ProblemKind) {
        wait_until(&format!("the problem {kind}"), || {
            self.cluster.servers.keys().any(|&id| self.has_problem(id, kind))
        });
    }

    /// Deletes all NATS data. It first reads the launch stream to its end, so that the report covers the deleted messages.
    fn delete_nats_data(&mut self) {
        for endpoint in self.cluster.list_endpoints() {
            self.cluster.network.block_link(endpoint, NetworkEndpoint::Nats);
        }
        let mut launch_count = 0;
        wait_until("the launch stream's message count to stabilize", || {
            let previous_count =
                std::mem::replace(&mut launch_count, self.subscriber.read_launches().len());
            previous_count == launch_count
        });
        self.cluster.nats.delete_node_data();
        self.subscriber.reset_sequence();
    }
}
