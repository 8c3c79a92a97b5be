//! Fault injection. Faults can overlap, and each ends without intervention.

use std::time::Duration;

use stagger_state::{LEASE_MARGIN, Replica};

use crate::history::RecordedHistory;
use crate::nats::NatsLink;
use crate::raft::StateSnapshot;
use crate::simulation::{LEASE_DURATION, Simulation};

pub struct ClusterBackup(StateSnapshot, RecordedHistory);

#[derive(Clone, Copy, Debug)]
enum InjectedFault {
    CrashServer,
    SuspendServer,
    PartitionServer,
    DisconnectServerFromNats,
    TransferLeadership,
    StepClock,
    CorrectClocks,
    CrashWorker,
    SuspendWorker,
    DisconnectWorkerFromNats,
    DrainWorker,
    /// Restarts a worker with a copy of the data directory of a running worker.
    CloneWorker,
    RestartNats,
    WipeNats,
    /// Simulates a power failure: NATS acknowledges a message before it syncs the message to disk.
    TruncateStream,
    ExpireStream,
    PublishForeignMessage,
    FailWarehouse,
    CreateBackup,
    RestoreBackup,
}

const FAULTS: &[InjectedFault] = {
    use InjectedFault::*;
    &[
        CrashServer,
        CrashServer,
        SuspendServer,
        SuspendServer,
        PartitionServer,
        PartitionServer,
        DisconnectServerFromNats,
        TransferLeadership,
        StepClock,
        CorrectClocks,
        CrashWorker,
        SuspendWorker,
        DisconnectWorkerFromNats,
        DisconnectWorkerFromNats,
        DrainWorker,
        CloneWorker,
        RestartNats,
        WipeNats,
        TruncateStream,
        ExpireStream,
        PublishForeignMessage,
        FailWarehouse,
        FailWarehouse,
        CreateBackup,
        RestoreBackup,
    ]
};

impl Simulation {
    pub fn inject_fault(&mut self) {
        let (fault, rng) = (self.rng.choose_element(FAULTS), &mut self.rng);
        let until = self.now
            + if rng.sample_bool_with_odds(3) {
                rng.sample_milliseconds(0..8_000)
            } else {
                rng.sample_milliseconds(0..1_500)
            };
        let server = self
            .log
            .leader
            .filter(|_| !rng.sample_bool_with_odds(4))
            .unwrap_or_else(|| rng.generator.usize(..self.servers.len()));
        let worker = rng.generator.usize(..self.workers.len());
        let (send_blocked_until, receive_blocked_until) =
            rng.choose_element(&[(until, until), (until, Duration::ZERO), (Duration::ZERO, until)]);
        let faulty_link = NatsLink { send_blocked_until, receive_blocked_until };
        self.print_trace(format_args!(
            "{fault:?} until {until:?} (server {server}, worker {worker})"
        ));
        self.coverage.record_event("fault");

        let (server_index, worker_index) = (server, worker);
        let (server, worker, nats) =
            (&mut self.servers[server], &mut self.workers[worker], &mut self.nats);
        match fault {
            InjectedFault::CrashServer => {
                server.simulate_crash();
                server.suspended_until = until;
            }
            InjectedFault::SuspendServer => server.suspended_until = until,
            InjectedFault::PartitionServer => server.partitioned_until = until,
            InjectedFault::DisconnectServerFromNats => server.link = faulty_link,
            InjectedFault::TransferLeadership => self.elect_leader(),
            InjectedFault::StepClock => self.step_clock(server_index),
            InjectedFault::CorrectClocks => self.reset_clock_offsets(),
            InjectedFault::CrashWorker => {
                worker.restart_worker(!self.rng.sample_bool_with_odds(3));
                worker.suspended_until = until;
            }
            InjectedFault::SuspendWorker => worker.suspended_until = until,
            InjectedFault::DisconnectWorkerFromNats => worker.link = faulty_link,
            InjectedFault::DrainWorker => assert_eq!(worker.state.begin_drain(), []),
            InjectedFault::CloneWorker => self.clone_worker(worker_index),
            InjectedFault::RestartNats => nats.restart_server(until),
            InjectedFault::WipeNats => {
                nats.restart_server(until);
                nats.stream.clear();
                (nats.incarnation, nats.has_lost_messages) = (nats.incarnation + 1, true);
            }
            InjectedFault::TruncateStream => {
                nats.restart_server(until);
                let retained_count =
                    nats.stream.len().saturating_sub(self.rng.generator.usize(1..10));
                nats.stream.truncate(retained_count);
                self.ground_truth
                    .stored_launches
                    .retain(|_, position| *position <= (nats.incarnation, retained_count));
                nats.has_lost_messages = true;
            }
            InjectedFault::ExpireStream => {
                nats.stream.fill(None);
                nats.has_lost_messages = true;
            }
            InjectedFault::PublishForeignMessage => nats.stream.push(Some(String::new())),
            InjectedFault::FailWarehouse => {
                self.warehouse_down_until = until + Duration::from_secs(5)
            }
            InjectedFault::CreateBackup => {
                let snapshot =
                    StateSnapshot::from_state(&self.log.reference.state, self.log.entries.len());
                self.ground_truth.backup = Some(ClusterBackup(snapshot, self.log.history.clone()));
            }
            InjectedFault::RestoreBackup => self.restore_cluster(),
        }
    }

    fn reset_clock_offsets(&mut self) {
        self.servers.iter_mut().for_each(|server| server.clock.offset_seconds = 0);
    }

    /// Discards the state of every server, and restarts the cluster from the last backup.
    fn restore_cluster(&mut self) {
        let Some(ClusterBackup(snapshot, history)) = self.ground_truth.backup.take() else {
            return;
        };
        let mut state = snapshot.load_state();
        // A restore requires that the clock is not behind the latest time of the lost cluster.
        let events = state.restore_from_backup(
            self.log.max_entry_time.max(self.get_simulation_time()) + Duration::from_secs(1),
        );
        let snapshot = StateSnapshot::from_state(&state, 0);
        for server in &mut self.servers {
            server.restart_from_snapshot(snapshot.clone());
            server.pending_proposal = None;
        }
        let log = &mut self.log;
        (log.reference, log.history, log.entries) =
            (Replica::new(snapshot.load_state()), history, Vec::new());
        log.history.record_events(&events, &mut self.coverage);
        self.operator.reset_after_restore(self.now + LEASE_DURATION + LEASE_MARGIN);
        self.ground_truth.epoch += 1;
        self.coverage.record_event("restore");
    }

    pub fn stop_fault_injection(&mut self) {
        self.rng.message_fault_odds = u32::MAX;
        self.reset_clock_offsets();
    }
}
