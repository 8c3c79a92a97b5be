//! The state of one simulation, and its main loop.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use stagger_model::Timestamp;

use crate::checks::{self, ExternalEffects};
use crate::disk_copies::DiskCopy;
use crate::jobs::Workload;
use crate::nats::NatsModel;
use crate::operator::SimulatedOperator;
use crate::raft::RaftModel;
use crate::rng::SimulationRng;
use crate::server::SimulatedServer;
use crate::worker::SimulatedWorker;

const TICK_DURATION: Duration = Duration::from_millis(10);
pub const LEASE_DURATION: Duration = Duration::from_secs(2);
/// The simulation's start time, 2027-01-01T00:00:00Z, in Unix seconds.
pub const EPOCH_SECONDS: i64 = 1_798_761_600;
const FAULT_PHASE_DURATION: Duration = Duration::from_secs(30);
/// Restarts a process with another release about six times in the fault phase.
const RELEASE_CHANGE_ODDS: u32 = 500;
/// Copies or reverts the servers' disks about once in the fault phase.
const DISK_COPY_ODDS: u32 = 3_000;
/// Exceeds both the maximum message delay and the lease duration plus its margin.
const RECOVERY_PHASE_DURATION: Duration = Duration::from_secs(15);
/// The time limit for finishing all runs. An exhausted retry budget permits only one retry every ten seconds.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(900);

/// The number of occurrences of each kind of event.
#[derive(Debug, Default, PartialEq)]
pub struct EventCoverage(BTreeMap<String, u64>);

impl EventCoverage {
    pub fn merge_counts(&mut self, other: Self) {
        other
            .0
            .into_iter()
            .for_each(|(event_name, count)| *self.0.entry(event_name).or_default() += count);
    }

    pub fn has_event(&self, event_name: &str) -> bool {
        self.0.contains_key(event_name)
    }

    pub(crate) fn record_event(&mut self, event_name: impl Into<String>) {
        *self.0.entry(event_name.into()).or_default() += 1;
    }
}

impl fmt::Display for EventCoverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(event_name, count)| writeln!(f, "{count:>10}  {event_name}"))
    }
}

pub struct Simulation {
    /// The simulated time since the start, which is also the value of every monotonic clock.
    pub now: Duration,
    pub workload: Workload,
    pub rng: SimulationRng,
    pub log: RaftModel,
    pub servers: [SimulatedServer; 3],
    pub workers: Vec<SimulatedWorker>,
    pub nats: NatsModel,
    pub warehouse_down_until: Duration,
    pub operator: SimulatedOperator,
    pub disk_copy: Option<DiskCopy>,
    pub ground_truth: ExternalEffects,
    pub coverage: EventCoverage,
    is_tracing: bool,
}

pub fn run_simulation(seed: u64, is_tracing: bool) -> EventCoverage {
    let mut simulation = Simulation {
        now: Duration::ZERO,
        workload: Workload::from_seed(seed),
        rng: SimulationRng {
            generator: fastrand::Rng::with_seed(seed),
            message_fault_odds: u32::MAX,
        },
        log: RaftModel::default(),
        servers: Default::default(),
        workers: SimulatedWorker::create_workers(),
        nats: NatsModel::default(),
        warehouse_down_until: Duration::ZERO,
        operator: SimulatedOperator::default(),
        disk_copy: None,
        ground_truth: ExternalEffects::default(),
        coverage: EventCoverage::default(),
        is_tracing,
    };
    simulation.submit_initial_configuration();
    simulation.run_ticks_while(|simulation| simulation.operator.has_pending_changes());

    simulation.rng.message_fault_odds = simulation.rng.choose_element(&[5, 20, 200]);
    let (fault_odds, phase_end) =
        (simulation.rng.choose_element(&[50, 150, 400]), simulation.now + FAULT_PHASE_DURATION);
    while simulation.now < phase_end {
        if simulation.rng.sample_bool_with_odds(DISK_COPY_ODDS) {
            simulation.copy_or_revert_disks();
        }
        if simulation.rng.sample_bool_with_odds(fault_odds) && !simulation.has_reverted_disks() {
            simulation.inject_fault();
        }
        if simulation.rng.sample_bool_with_odds(RELEASE_CHANGE_ODDS) {
            simulation.change_release();
        }
        simulation.submit_random_request();
        simulation.submit_random_intervention();
        simulation.run_tick();
    }

    simulation.stop_fault_injection();
    // A delayed message can make the cluster stand down in this phase. The recovery then restarts after the takeover.
    for takeover_count in 0.. {
        assert!(takeover_count < 3, "liveness: the cluster stands down after each takeover");
        let (epoch, phase_end) =
            (simulation.ground_truth.epoch, simulation.now + RECOVERY_PHASE_DURATION);
        simulation.run_ticks_while(|simulation| {
            simulation.now < phase_end || !simulation.is_every_clock_past_last_entry()
        });
        if simulation.ground_truth.epoch == epoch
            && simulation.log.reference.state.is_stream_owner()
        {
            break;
        }
    }
    checks::liveness::assert_no_overdue_launch(&simulation);
    let checked_until = simulation.get_simulation_time() - RECOVERY_PHASE_DURATION;

    simulation.pause_all_jobs();
    let phase_end = simulation.now + DRAIN_TIMEOUT;
    simulation.run_ticks_while(|simulation| {
        simulation.now < phase_end && checks::liveness::find_unfinished_work(simulation).is_some()
    });
    checks::check_final_state(&mut simulation, checked_until);
    simulation.coverage
}

impl Simulation {
    pub fn get_simulation_time(&self) -> Timestamp {
        Timestamp::from_seconds(EPOCH_SECONDS) + self.now
    }

    pub fn is_every_clock_past_last_entry(&self) -> bool {
        self.servers
            .iter()
            .all(|server| server.clock.read_clock(self.now).wall > self.log.max_entry_time)
    }

    pub fn print_trace(&self, message: fmt::Arguments) {
        if self.is_tracing {
            println!("{:7.2} {message}", self.now.as_secs_f64());
        }
    }

    fn run_ticks_while(&mut self, condition: impl Fn(&Self) -> bool) {
        while condition(self) {
            self.run_tick();
        }
    }

    fn run_tick(&mut self) {
        self.now += TICK_DURATION;
        self.step_operator();
        self.step_raft();
        (0..self.servers.len()).for_each(|server| self.step_server(server));
        self.step_nats();
        (0..self.workers.len()).for_each(|worker| self.step_worker(worker));
    }
}
