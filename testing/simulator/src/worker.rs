//! A simulated worker: the production worker state, and a model of the supervisor and its processes.

use std::time::Duration;

use stagger_model::executor::WorkerCapabilities;
use stagger_model::work::{
    AttemptAssignment, AttemptReport, AttemptStep, ExitStatus, HeartbeatResponse, StopReason,
    WorkerId, WorkerNameStatus,
};
use stagger_model::{TaskSpec, TokenId, WorkerLabels};
use stagger_worker::{ExecutorCommand, ExecutorEvent, WorkerState};

use crate::checks;
use crate::jobs::{PLAN_TASK, SKIP_EXIT_CODE, get_plan_mode};
use crate::nats::NatsLink;
use crate::operator::{READER_TOKEN, TEAM_TOKEN};
use crate::rng::LossyChannel;
use crate::simulation::Simulation;
use crate::upgrades::SupportedVersion;

pub const WORKER_SLOTS: u32 = 4;
pub const FAILURE_EXIT: ExitStatus = ExitStatus::Code(2);
pub const SKIP_EXIT: ExitStatus = ExitStatus::Code(SKIP_EXIT_CODE);
const NOT_READY_EXIT: ExitStatus = ExitStatus::Code(75);

pub struct SimulatedWorker {
    pub id: WorkerId,
    pub version: SupportedVersion,
    pub state: WorkerState,
    /// Heartbeat responses in flight, each with the epoch in which it was sent.
    pub responses: LossyChannel<(u32, HeartbeatResponse)>,
    pub link: NatsLink,
    /// The time until which the worker is down or suspended. The supervisor of a suspended worker keeps running.
    pub suspended_until: Duration,
    pub processes: Vec<SimulatedProcess>,
    lease_ends_at: Duration,
    /// Whether the worker drains in order to take a new name.
    has_duplicate_name: bool,
    unread_reports: Vec<AttemptReport>,
}

pub struct SimulatedProcess {
    pub assignment: AttemptAssignment,
    pub task: &'static TaskSpec,
    /// The exit status that the process reports unless it is stopped first.
    exit: ExitStatus,
    /// The number of restores from backup at the time that the attempt was leased.
    pub epoch: u32,
    /// The time of the process's external side effect. `None` if the effect has occurred or will not occur.
    side_effect_at: Option<Duration>,
    exits_at: Duration,
    stop_reason: Option<StopReason>,
}

impl SimulatedWorker {
    pub fn create_workers() -> Vec<Self> {
        let tokens =
            [TokenId::ROOT, TokenId::ROOT, TEAM_TOKEN, READER_TOKEN].into_iter().enumerate();
        tokens
            .map(|(index, token)| {
                Self::new(
                    WorkerId { name: format!("w{index}").into(), boot: 0, token },
                    None,
                    SupportedVersion::default(),
                )
            })
            .collect()
    }

    fn new(id: WorkerId, previous_boot: Option<u64>, version: SupportedVersion) -> Self {
        Self {
            state: WorkerState::new(
                id.clone(),
                previous_boot,
                WorkerLabels::new(),
                WorkerCapabilities { version: version.0, ..WorkerCapabilities::PROCESSES },
                WORKER_SLOTS,
            ),
            id,
            version,
            responses: LossyChannel::default(),
            link: NatsLink::default(),
            suspended_until: Duration::ZERO,
            processes: Vec::new(),
            lease_ends_at: Duration::ZERO,
            has_duplicate_name: false,
            unread_reports: Vec::new(),
        }
    }

    /// Restarts the worker with a new boot id, and discards its processes.
    pub fn restart_worker(&mut self, retains_disk: bool) {
        let id = WorkerId { boot: self.id.boot + 1, ..self.id.clone() };
        *self = Self::new(id, retains_disk.then_some(self.id.boot), self.version);
    }
}

impl SimulatedProcess {
    fn request_stop(&mut self, reason: StopReason, deadline: Duration) {
        self.stop_reason.get_or_insert(reason);
        self.exits_at = self.exits_at.min(deadline);
    }
}

impl Simulation {
    pub fn announce_leader(&mut self) {
        self.workers
            .iter_mut()
            .filter(|_| !self.rng.sample_message_fault())
            .for_each(|worker| worker.state.request_heartbeat());
    }

    /// Restarts worker `index` with the name of the next worker. A copied directory has no previous boot.
    pub fn clone_worker(&mut self, index: usize) {
        let name = self.workers[(index + 1) % self.workers.len()].id.name.clone();
        let (worker, boot) = (&mut self.workers[index], self.rng.generator.u64(..u64::MAX / 2));
        let id = WorkerId { name, boot, token: worker.id.token };
        *worker = SimulatedWorker::new(id, None, worker.version);
    }

    pub fn step_worker(&mut self, index: usize) {
        self.step_processes(index);
        let (now, worker) = (self.now, &mut self.workers[index]);
        if now < worker.suspended_until {
            return;
        }
        worker.unread_reports.drain(..).for_each(|report| {
            worker.state.handle_executor_event(ExecutorEvent::Finished(report.into()))
        });
        for (epoch, response) in worker.responses.receive_messages(now) {
            checks::durability::assert_acknowledged_reports_are_committed(self, index, &response);
            for command in self.workers[index].state.handle_heartbeat_response(response, now) {
                self.execute_command(index, command, epoch);
            }
        }

        let worker = &mut self.workers[index];
        let is_duplicate = worker.state.get_name_status() == Some(WorkerNameStatus::Duplicate);
        if is_duplicate && !std::mem::replace(&mut worker.has_duplicate_name, true) {
            assert_eq!(worker.state.begin_drain(), []);
        }
        if worker.state.get_next_heartbeat_time() <= now || worker.state.is_drained() {
            let heartbeat = worker.state.build_heartbeat(now);
            for server in self
                .servers
                .iter_mut()
                .filter(|server| self.nats.can_deliver(&worker.link, &server.link, now))
            {
                server.leader_session.iter_mut().for_each(|leader_session| {
                    leader_session.heartbeats.send_message(heartbeat.clone(), now, &mut self.rng)
                });
            }
            if heartbeat.is_leaving {
                if worker.has_duplicate_name {
                    worker.id.name = format!("w{index}-{}", worker.id.boot).into();
                    self.coverage.record_event("duplicate worker renamed");
                }
                worker.restart_worker(!worker.has_duplicate_name);
            }
        }
    }

    fn execute_command(&mut self, index: usize, command: ExecutorCommand, epoch: u32) {
        match command {
            ExecutorCommand::RenewLease(lease) => self.workers[index].lease_ends_at = lease.ends_at,
            ExecutorCommand::Stop(id, reason) => {
                let deadline = self.now
                    + if reason == StopReason::Interrupt {
                        Duration::ZERO
                    } else {
                        self.rng.sample_milliseconds(0..1_000)
                    };
                let process = self.workers[index]
                    .processes
                    .iter_mut()
                    .find(|process| process.assignment.id == id);
                process.into_iter().for_each(|process| process.request_stop(reason, deadline));
            }
            ExecutorCommand::Start(assignment) => {
                self.print_trace(format_args!(
                    "worker {index} starts {:?} of {}",
                    assignment.id, assignment.launch
                ));
                checks::check_attempt_start(self, index, &assignment, epoch);
                let duration = if self.rng.sample_bool_with_odds(10) {
                    self.rng.sample_milliseconds(0..8_000)
                } else {
                    self.rng.sample_milliseconds(0..500)
                };
                let side_effect_at = self.now + duration.mul_f64(self.rng.generator.f64());
                let task = checks::limits::get_assigned_task(&assignment);
                let exit = match () {
                    () if self.rng.sample_bool_with_odds(10)
                        || (task.pool.is_some() && self.now < self.warehouse_down_until) =>
                    {
                        FAILURE_EXIT
                    }
                    () if task.poll.is_some() && self.rng.sample_bool_with_odds(2) => {
                        NOT_READY_EXIT
                    }
                    () if !task.get_branching().skip_exit_codes.is_empty()
                        && self.rng.sample_bool_with_odds(4) =>
                    {
                        SKIP_EXIT
                    }
                    () => ExitStatus::Code(0),
                };
                let side_effect_at = (assignment.id.step == AttemptStep::Run
                    && exit == ExitStatus::Code(0))
                .then_some(side_effect_at);
                let process = SimulatedProcess {
                    assignment,
                    task,
                    exit,
                    epoch,
                    side_effect_at,
                    exits_at: self.now + duration,
                    stop_reason: None,
                };
                self.workers[index].processes.push(process);
            }
            command => unreachable!(
                "{command:?} concerns an adoptable attempt, and the simulator has none"
            ),
        }
    }

    fn step_processes(&mut self, index: usize) {
        let (now, time, worker) = (self.now, self.get_simulation_time(), &mut self.workers[index]);
        for process in &mut worker.processes {
            if process.assignment.process.is_restartable() && worker.lease_ends_at <= now {
                process.request_stop(StopReason::Interrupt, now);
            }
            if process.side_effect_at.take_if(|at| *at <= now.min(process.exits_at)).is_some() {
                checks::outcomes::record_item_completion(
                    &mut self.ground_truth,
                    &process.assignment,
                );
            }
        }
        for SimulatedProcess { assignment, exit, stop_reason, .. } in
            worker.processes.extract_if(.., |process| process.exits_at <= now)
        {
            let exit = match (stop_reason, assignment.id.step) {
                (Some(_), _) => ExitStatus::Signal(9),
                (None, AttemptStep::CheckDone { .. }) if exit != FAILURE_EXIT => ExitStatus::Code(
                    i32::from(!self.ground_truth.get_item_mut(&assignment).is_done),
                ),
                (None, _) => exit,
            };
            self.ground_truth.record_exit(&assignment, &exit);
            let output = (assignment.task.as_str() == PLAN_TASK && exit == ExitStatus::Code(0))
                .then(|| format!("mode={}", get_plan_mode(&assignment.launch)).parse());
            worker.unread_reports.push(AttemptReport {
                stop_reason,
                output,
                ..AttemptReport::new(assignment.id, time, exit)
            });
        }
    }
}
