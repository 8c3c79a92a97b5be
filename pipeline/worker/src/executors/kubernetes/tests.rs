//! Tests workers that act on stale snapshots against a randomized model of all permitted Kubernetes behavior.

use stagger_model::executor::{ClusterEpoch, ResourceId};
use stagger_model::work::{AttemptKey, ExitStatus, RunId};

use super::control_state::{HaltReason, JobControlState};
use super::observed::{JobTermination, ObservedJob, ObservedPod, PodTermination};
use super::planner::{self, JobAction, JobOutcome};
use super::watch_cache::JobSnapshot;

struct KubernetesModel {
    rng: fastrand::Rng,
    job: Option<ObservedJob>,
    pods: Vec<ObservedPod>,
    created_pod_count: usize,
    /// The number of pods that started. `exit_code` is set when one of them terminates.
    start_count: usize,
    exit_code: Option<i32>,
}

fn get_job_uid() -> ResourceId {
    "job".into()
}

impl KubernetesModel {
    fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let attempt = (ClusterEpoch(0), AttemptKey { run: RunId(1), task: 0, item: 0, number: 1 });
        let (control_state, has_deadline) = (JobControlState::default(), rng.bool());
        let job = ObservedJob {
            uid: get_job_uid(),
            attempt,
            control_state,
            is_suspended: true,
            has_deadline,
            termination: None,
        };
        Self {
            rng,
            job: Some(job),
            pods: Vec::new(),
            created_pod_count: 0,
            start_count: 0,
            exit_code: None,
        }
    }

    fn take_snapshot(&self) -> JobSnapshot {
        let mut snapshot = JobSnapshot::default();
        snapshot.job.apply_update(0, self.job.clone());
        for pod in &self.pods {
            snapshot.pods.entry(pod.uid.clone()).or_default().apply_update(0, Some(pod.clone()));
        }
        snapshot
    }

    fn create_pod(&mut self) {
        if self.job.as_ref().is_some_and(|job| !job.is_suspended && job.termination.is_none()) {
            self.created_pod_count += 1;
            let pod_uid = self.created_pod_count.to_string().into();
            self.pods.push(ObservedPod {
                uid: pod_uid,
                owner: get_job_uid(),
                is_gated: true,
                ..ObservedPod::default()
            });
        }
    }

    fn advance_cluster_state(&mut self) {
        if self.created_pod_count == 0 {
            return self.create_pod();
        }
        for pod in &mut self.pods {
            if pod.has_node && pod.termination.is_none() && self.rng.u8(..4) == 0 {
                let exit_code = if pod.is_deleting { 143 } else { self.rng.i32(0..2) };
                self.exit_code = Some(exit_code);
                pod.termination = Some(PodTermination {
                    exit: ExitStatus::Code(exit_code),
                    cause: None,
                    finished_at: None,
                    message: Ok(String::new()),
                });
            } else if !pod.has_node && !pod.is_gated && !pod.is_deleting {
                (pod.has_node, pod.log_container) = (true, Some("task".into()));
                self.start_count += 1;
            }
        }
        self.pods.retain(|pod| !(pod.is_deleting && pod.is_terminated() && self.rng.bool()));
        if let Some(job) =
            self.job.as_mut().filter(|job| job.termination.is_none() && self.rng.bool())
        {
            job.termination = match self.exit_code {
                Some(0) => Some(JobTermination::Complete),
                Some(exit_code) => Some(JobTermination::Failed(Some(exit_code))),
                None => self.pods.is_empty().then_some(JobTermination::Failed(None)),
            };
        }
    }

    fn inject_fault(&mut self) {
        match (self.rng.u8(..40), &mut self.job) {
            (0..4, _) => self.create_pod(),
            (4, _) => self.job = None,
            (5, _) => self.pods.iter_mut().take(1).for_each(|pod| pod.is_deleting = true),
            (6, Some(job))
                if job.has_deadline && job.control_state.released && job.termination.is_none() =>
            {
                job.termination = Some(JobTermination::TimedOut);
                self.pods.iter_mut().for_each(|pod| pod.is_deleting = true);
            }
            _ => {}
        }
    }

    fn execute_next_action(
        &mut self,
        snapshot: &JobSnapshot,
        halt: Option<HaltReason>,
    ) -> Option<JobOutcome> {
        let mut edit = |observed: &ObservedPod, edit: fn(&mut ObservedPod)| {
            self.pods.iter_mut().filter(|pod| pod.uid == observed.uid).for_each(edit)
        };
        match planner::plan_next_action(&get_job_uid(), snapshot, halt) {
            JobAction::Wait(_) => {}
            JobAction::Finish(outcome) => return Some(outcome),
            JobAction::UngatePod(pod) => edit(pod, |pod| pod.is_gated = false),
            JobAction::DeletePod(pod) => edit(pod, |pod| pod.is_deleting = true),
            JobAction::UpdateControlState(observed, control_state) => {
                if let Some(job) =
                    self.job.as_mut().filter(|job| job.control_state == observed.control_state)
                {
                    job.is_suspended &= !control_state.released;
                    job.control_state = control_state;
                }
            }
        }
        None
    }
}

#[test]
fn starts_at_most_one_pod_and_reports_its_final_outcome() {
    let mut total_start_count = 0;
    for seed in 0..20_000 {
        let mut model = KubernetesModel::new(seed);
        let (mut past_snapshots, mut report) = (vec![model.take_snapshot()], None);
        let cancelled_at = model.rng.usize(..60);
        for step in 0..200 {
            if step < 30 {
                model.inject_fault();
            }
            model.advance_cluster_state();
            // A worker whose lease has expired can still execute an action that it planned from a stale snapshot.
            model.execute_next_action(
                &past_snapshots[model.rng.clone().usize(..past_snapshots.len())],
                None,
            );
            past_snapshots.push(model.take_snapshot());
            if report.is_none() {
                let halt = (step >= cancelled_at).then_some(HaltReason::Cancelled);
                report = model
                    .execute_next_action(&model.take_snapshot(), halt)
                    .map(|outcome| (outcome, model.start_count, model.exit_code));
            } else if step > 40 {
                break;
            }
        }
        let (outcome, start_count, exit_code) =
            report.unwrap_or_else(|| panic!("seed {seed}: no outcome after 200 steps"));
        assert!(
            model.start_count <= 1 && model.start_count == start_count,
            "seed {seed}: {} pods started, expected at most 1 and none after the report",
            model.start_count
        );
        assert_eq!(
            start_count == 1,
            exit_code.is_some(),
            "seed {seed}: the outcome was reported while the pod was running"
        );
        match (outcome.termination.exit, outcome.stop_reason) {
            (ExitStatus::Code(reported_code), None) => {
                assert_eq!(Some(reported_code), exit_code, "seed {seed}")
            }
            (ExitStatus::StartFailed(_), _) => assert_eq!(start_count, 0, "seed {seed}"),
            _ => {}
        }
        total_start_count += start_count;
    }
    assert!(
        total_start_count > 10_000,
        "{total_start_count} pods started, expected more than 10,000"
    );
}
