//! Describes the problems of workers, and of the attempts that they run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use stagger_engine::Engine;
use stagger_model::text::format_count;
use stagger_model::{Problem, ProblemKind, Team, format_duration};

use super::Dispatcher;
use crate::leader::worker_session::MAX_WORKER_CLOCK_SKEW;

/// How long a problem that Stagger has compensated for is reported. It is long enough for an alert to fire.
const PROBLEM_TTL: Duration = Duration::from_mins(15);

/// The time at which each duplicate name was last detected, and the team of the later worker's token.
#[derive(Default)]
pub(super) struct DuplicateWorkerRecords(BTreeMap<Arc<str>, (Duration, Option<Team>)>);

impl DuplicateWorkerRecords {
    pub fn record_name(&mut self, name: &Arc<str>, team: Option<Team>, now: Duration) {
        self.0.retain(|_, (detected_at, _)| now < *detected_at + PROBLEM_TTL);
        self.0.insert(name.clone(), (now, team));
    }

    fn list_problems(&self, now: Duration) -> Vec<Problem> {
        let records =
            self.0.iter().filter(|(_, (detected_at, _))| now < *detected_at + PROBLEM_TTL);
        records
            .map(|(name, (_, team))| Problem {
                description: format!(
                    "two workers had the name {name}, so the later one registers under a new name: \
                     exclude a worker's data directory from machine images and copies"
                ),
                team: team.clone(),
            })
            .collect()
    }
}

impl Dispatcher {
    /// Lists all current problems of each kind that concerns workers.
    pub fn list_problems(
        &self,
        engine: &Engine,
        now: Duration,
    ) -> [(ProblemKind, Vec<Problem>); 3] {
        [
            (ProblemKind::DuplicateWorker, self.duplicate_workers.list_problems(now)),
            (ProblemKind::WorkerUnhealthy, self.list_health_problems(now)),
            (ProblemKind::PodUnschedulable, self.list_unschedulable_problems(engine)),
        ]
    }

    fn list_health_problems(&self, now: Duration) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (worker, session) in &self.sessions {
            let name = &worker.name;
            let mut add_problem = |description| {
                problems.push(Problem { description, team: session.capacity.team.clone() })
            };
            if let Some(error) = &session.heartbeat.health_error {
                add_problem(format!("worker {name} is unhealthy and accepts no attempts: {error}"));
            }
            if session.clock_skew_detected_at.is_some_and(|time| now < time + PROBLEM_TTL) {
                add_problem(format!(
                    "the clock of worker {name} differed from the leader's by more than {}, so history has the leader's \
                     times for its attempts: synchronize its clock",
                    format_duration(MAX_WORKER_CLOCK_SKEW)
                ));
            }
        }
        problems
    }

    /// Returns one problem for each team, which names one of its launches.
    fn list_unschedulable_problems(&self, engine: &Engine) -> Vec<Problem> {
        let mut attempts_by_team = BTreeMap::new();
        let workers = self
            .sessions
            .iter()
            .filter(|(_, session)| !session.capacity.capabilities.accounts.is_empty());
        for attempt in workers.flat_map(|(worker, _)| engine.list_leased_attempts(worker)) {
            if attempt.get_executor_status().is_some_and(|status| status.is_unschedulable) {
                let launch = attempt.get_launch();
                let entry = attempts_by_team.entry(Team::from_job(&launch.job));
                entry.or_insert_with(|| (launch.clone(), 0)).1 += 1;
            }
        }
        attempts_by_team
            .into_iter()
            .map(|(team, (launch, pod_count))| Problem {
                description: format!(
                    "Kubernetes has not scheduled {} of team {team} within start_timeout: see `stagger why {launch}`, \
                     then add nodes or correct the task's resources and selectors",
                    format_count(pod_count, "pod")
                ),
                team: Some(team),
            })
            .collect()
    }
}
