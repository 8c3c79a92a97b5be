use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use expect_test::Expect;
use stagger_engine::{
    Engine, EngineCommand, LeaseRequest, LogEntryTime, OperatorVerdict, PriorityClass,
    ResolveScope, RunLaunchSpec, WorkerCapacity,
};
use stagger_model::executor::{ExecutorSpec, KubernetesAccess, ResourceClaim, WorkerCapabilities};
use stagger_model::work::{AttemptAssignment, AttemptReport, ExitStatus, StopReason, WorkerId};
use stagger_model::{
    DataInterval, HistoryEvent, JobName, JobSpec, LaunchName, OverlapPolicy, Pipeline, PoolSpec,
    ProcessSpec, RunWindow, ScheduledTimeRange, TaskCommand, TaskOutput, TaskSpec, Team, Timestamp,
    TokenId, WorkerLabels, format, parse_duration,
};

/// A test fixture with one engine and one worker. Launch N of job `a` is scheduled at second N, and is named `a#N`.
#[derive(Default)]
pub struct EngineFixture {
    pub engine: Engine,
    jobs: BTreeMap<JobName, (JobSpec, i64)>,
    /// The assignments that the worker has leased and not yet reported, oldest first.
    pub running_assignments: Vec<AttemptAssignment>,
    pub events: Vec<HistoryEvent>,
    transcript: String,
    /// The id of the location in which the worker runs adoptable attempts.
    location: u32,
}

fn create_worker_id() -> WorkerId {
    WorkerId { name: "w".into(), boot: 1, token: TokenId::ROOT }
}

/// Returns an executor whose attempts are adoptable, and the capabilities of a worker that provides it in `location`.
pub fn create_adoptable_executor(location: u32) -> (ExecutorSpec, WorkerCapabilities) {
    let mut capabilities = WorkerCapabilities::PROCESSES;
    capabilities.accounts.push(KubernetesAccess {
        account: "default".parse().unwrap(),
        namespace_uid: location.to_string().into(),
    });
    (ExecutorSpec::Kubernetes(Box::default()), capabilities)
}

pub fn create_task(name: &str) -> TaskSpec {
    TaskSpec::new(name.parse().unwrap(), ProcessSpec::new(TaskCommand::Script("work".into())))
}

pub fn create_pooled_task(retries: u32) -> TaskSpec {
    TaskSpec { pool: "db".parse().ok(), retries, ..create_task("main") }
}

pub fn with_process(task: TaskSpec, edit: impl FnOnce(&mut ProcessSpec)) -> TaskSpec {
    let mut process = (*task.process).clone();
    edit(&mut process);
    TaskSpec { process: process.into(), ..task }
}

pub fn create_scenario(overlap: OverlapPolicy, tasks: impl Into<Vec<TaskSpec>>) -> EngineFixture {
    EngineFixture::default().with_job("a", overlap, Pipeline::new(tasks.into()))
}

fn format_launch(launch: &LaunchName) -> String {
    format!("{}#{}", launch.job, launch.scheduled_at.as_seconds())
}

fn parse_launch(name: &str) -> LaunchName {
    let (job, number) = name.split_once('#').unwrap();
    LaunchName::from_schedule(
        job.parse().unwrap(),
        Timestamp::from_seconds(number.parse().unwrap()),
    )
}

fn format_assignment(
    AttemptAssignment { launch, task, item, id, .. }: &AttemptAssignment,
) -> String {
    let task = if task.as_str() == "main" { String::new() } else { format!("/{task}") };
    let item = item.as_ref().map(|item| format!("[{item}]")).unwrap_or_default();
    format!("{}{task}{item}{}", format_launch(launch), "'".repeat(id.key.number as usize - 1))
}

impl EngineFixture {
    pub fn with_job(mut self, name: &str, overlap: OverlapPolicy, pipeline: Pipeline) -> Self {
        let spec = JobSpec {
            overlap,
            max_backlog: 10_000,
            pipeline: Some(Arc::new(pipeline)),
            ..JobSpec::default()
        };
        self.jobs.insert(name.parse().unwrap(), (spec, 0));
        self
    }

    pub fn with_max_backlog(mut self, max_backlog: u32) -> Self {
        self.jobs.values_mut().for_each(|(spec, _)| spec.max_backlog = max_backlog);
        self
    }

    pub fn with_pool(mut self, slots: u32, edit: impl FnOnce(&mut PoolSpec)) -> Self {
        let mut spec = PoolSpec::new(Team::default(), slots);
        edit(&mut spec);
        self.engine.upsert_pool("db".parse().unwrap(), spec, false);
        self
    }

    /// Executes `steps` such as `launch a; lease; exit 0`, and compares the transcript with `expected`. The transcript lists
    /// each start (with one `'` per earlier attempt), each finished run, and finally the open runs.
    pub fn assert_transcript(mut self, steps: &str, expected: Expect) {
        for step in steps.split("; ") {
            self.execute_step(step);
            self.engine.take_workers_to_notify();
            assert_eq!(
                format::decode_value::<Engine>(&format::encode_value(&self.engine)).unwrap(),
                self.engine,
                "the engine must be unchanged by a serialization round trip after step `{step}`"
            );
        }
        let open_run_events: Vec<_> =
            self.engine.list_run_rows(None).map(|run| HistoryEvent::Run(run.into())).collect();
        self.record_events(open_run_events);
        expected.assert_eq(&self.transcript);
    }

    pub fn execute_step(&mut self, step: &str) {
        let (command, arguments) = step.split_once(' ').unwrap_or((step, ""));
        match command {
            "launch" => {
                arguments.split(' ').for_each(|job| self.launch_job(job, PriorityClass::Current))
            }
            "catchup" => self.launch_job(arguments, PriorityClass::Catchup),
            "backfill" => self.launch_job(arguments, PriorityClass::Backfill),
            "relaunch" => self.open_run(parse_launch(arguments), PriorityClass::Current),
            "lease" => self.lease_attempts(arguments.parse().unwrap_or(100)),
            "exit" => self.report_exit(arguments, None),
            "stopped" => self.report_exit(&format!("1 {arguments}"), Some(StopReason::Cancel)),
            "wait" => {
                let (now, duration) =
                    (self.engine.get_entry_time(), parse_duration(arguments).unwrap());
                self.engine.advance_time(LogEntryTime {
                    wall: now.wall + duration,
                    monotonic: now.monotonic + duration,
                });
            }
            "expire" => self.engine.apply_command(EngineCommand::Expire(create_worker_id())),
            "clear_worker" => self.running_assignments.clear(),
            "claim" => {
                let index = arguments.parse().unwrap_or(0);
                let (location, assignment) =
                    (self.location.to_string().into(), &mut self.running_assignments[index]);
                assignment.executor_status.claim =
                    Some(ResourceClaim { resource_id: "resource".into(), location_id: location });
                self.engine.apply_command(EngineCommand::UpdateExecutorStatus(
                    create_worker_id(),
                    assignment.id,
                    assignment.executor_status.clone(),
                ));
            }
            "unclaim" => self.running_assignments[0].executor_status.claim = None,
            "switch_location" => self.location += 1,
            "delete_resource" => {
                self.send_report(0, ExitStatus::Lost("the resource was deleted".into()), None, None)
            }
            "swap" => self.running_assignments.reverse(),
            "release" => {
                let (id, worker) = (self.running_assignments.pop().unwrap().id, create_worker_id());
                let request_id = self
                    .engine
                    .list_leased_attempts(&worker)
                    .find(|attempt| attempt.id == id)
                    .unwrap()
                    .request_id;
                self.engine.apply_command(EngineCommand::Release {
                    worker,
                    attempt: id.key,
                    request_id,
                });
            }
            "cancel" => self.engine.cancel_run(&parse_launch(arguments), "ops").unwrap(),
            "force_cancel" => {
                self.engine.force_cancel_run(&parse_launch(arguments), "ops").unwrap()
            }
            "rerun" | "failed" | "succeeded" => {
                let verdict: OperatorVerdict = command.parse().unwrap();
                self.engine
                    .resolve_run(&parse_launch(arguments), &ResolveScope::default(), verdict, "ops")
                    .unwrap()
            }
            "pause" => assert!(self.engine.pause_pool(&arguments.parse().unwrap(), "ops")),
            "resume" => assert!(self.engine.resume_pool(&arguments.parse().unwrap())),
            "remove" => self.engine.remove_job(&arguments.parse().unwrap()),
            "restore" => self.engine.invalidate_open_runs(Timestamp::default()),
            _ => panic!("unknown scenario step `{step}`"),
        }
        let events = self.engine.take_events();
        self.record_events(events);
    }

    fn record_events(&mut self, events: Vec<HistoryEvent>) {
        for event in &events {
            if let HistoryEvent::Run(run) = event {
                let reason =
                    run.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
                self.transcript +=
                    &format!("{} {}{reason}\n", format_launch(&run.launch), run.state);
            }
        }
        self.events.extend(events);
    }

    fn launch_job(&mut self, job: &str, priority_class: PriorityClass) {
        let (_, launch_count) = self.jobs.get_mut(&job.parse::<JobName>().unwrap()).unwrap();
        *launch_count += 1;
        let launch = parse_launch(&format!("{job}#{launch_count}"));
        self.open_run(launch, priority_class);
    }

    /// Opens a run for `launch`. Run N of a job waits for runs 2N - 1 and 2N of its upstream job.
    fn open_run(&mut self, launch: LaunchName, priority_class: PriorityClass) {
        let (spec, second) = (&self.jobs[&launch.job].0, launch.scheduled_at.as_seconds());
        let span = ScheduledTimeRange {
            first: Timestamp::from_seconds(2 * second - 1),
            last: Timestamp::from_seconds(2 * second),
        };
        let upstream = spec
            .pipeline
            .iter()
            .flat_map(|pipeline| pipeline.iter_upstreams())
            .map(|upstream| (upstream.clone(), span));
        let interval =
            DataInterval { start: Timestamp::from_seconds(second - 1), utc_offset_seconds: 0 };
        self.engine.open_run(
            RunLaunchSpec::new(
                launch,
                priority_class,
                RunWindow { interval, upstream: upstream.collect() },
            ),
            spec,
        );
    }

    fn lease_attempts(&mut self, slots: u32) {
        let (_, capabilities) = create_adoptable_executor(self.location);
        let (worker, capacity) = (
            create_worker_id(),
            WorkerCapacity {
                slots: 100,
                free_slots: slots,
                labels: WorkerLabels::new(),
                capabilities,
                team: None,
                name: None,
            },
        );
        self.engine.apply_command(EngineCommand::UpdateWorkerCapacities(vec![capacity.clone()]));
        self.engine.apply_command(EngineCommand::Lease(LeaseRequest {
            worker: worker.clone(),
            request_id: self.transcript.len() as u64,
            capacity,
            lease_duration: Duration::MAX,
        }));
        let leased_attempts = self
            .engine
            .list_leased_attempts(&worker)
            .filter(|attempt| attempt.lease_duration.is_some());
        let new_assignments: Vec<_> = leased_attempts
            .filter(|attempt| {
                self.running_assignments.iter().all(|assignment| assignment.id != attempt.id)
            })
            .map(|attempt| attempt.build_assignment())
            .collect();
        let labels: Vec<_> = new_assignments.iter().map(format_assignment).collect();
        self.transcript += &format!(
            "start {}\n",
            if labels.is_empty() { "nothing".into() } else { labels.join(" ") }
        );
        self.running_assignments.extend(new_assignments);
    }

    /// Reports `CODE [LABEL [OUTPUT...]]`, by default for the oldest assignment. Sends the report twice, to simulate a retry.
    fn report_exit(&mut self, arguments: &str, stop_reason: Option<StopReason>) {
        let mut arguments = arguments.split_whitespace();
        let exit = ExitStatus::Code(arguments.next().unwrap().parse().unwrap());
        let index = arguments.next().map_or(0, |label| {
            self.running_assignments
                .iter()
                .position(|assignment| format_assignment(assignment) == label)
                .expect(label)
        });
        let output = Some(arguments.collect::<Vec<_>>().join("\n"))
            .filter(|text| !text.is_empty())
            .map(|text| text.parse());
        self.send_report(index, exit, stop_reason, output);
    }

    pub fn send_report(
        &mut self,
        index: usize,
        exit: ExitStatus,
        stop_reason: Option<StopReason>,
        output: Option<Result<TaskOutput, String>>,
    ) {
        let AttemptAssignment { id, executor_status, .. } = self.running_assignments.remove(index);
        let resource_id = executor_status.claim.map(|claim| claim.resource_id);
        let report = AttemptReport {
            resource_id,
            stop_reason,
            output,
            ..AttemptReport::new(id, Timestamp::default(), exit)
        };
        for _ in 0..2 {
            self.engine
                .apply_command(EngineCommand::Report(create_worker_id(), report.clone().into()));
        }
    }
}
