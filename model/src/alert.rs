//! Alerts, their root causes, and the rules that select their destinations.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::{
    AlertReason, AwaitedRunStatus, Destination, JobName, LaunchName, PoolName, Reason, Remedy,
    ScheduledTimeRange, TaskName, TaskSpec, Timestamp, format, keywords,
};

keywords! {
    #[derive(Encode, Decode)]
    pub enum AlertKind {
        #[n(0)]
        Failure,
        #[n(1)]
        Unknown,
        #[n(2)]
        Deadline,
        /// Scheduled times were skipped, or runs were dropped, because `max_backlog` was reached.
        #[n(3)]
        Backlog,
        #[n(4)]
        BreakerOpen,
        #[n(5)]
        Retry,
        #[n(6)]
        Success,
        #[n(7)]
        Recovered,
    }
}

impl AlertKind {
    /// The default of `on`. These kinds are always raised, and the others only if a rule names them.
    pub const DEFAULT: &[Self] = &[Self::Failure, Self::Unknown, Self::Deadline, Self::Backlog];

    /// Returns whether the kind reports a condition that lasts until `recovered`.
    pub fn opens_incident(self) -> bool {
        !matches!(self, Self::Retry | Self::Success | Self::Recovered)
    }
}

/// An event that is a row of the table `alerts`, and is sent to each rule that names its kind.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct Alert {
    #[n(0)]
    pub at: Timestamp,
    #[n(1)]
    pub kind: AlertKind,
    #[n(2)]
    pub launch: LaunchName,
    #[n(3)]
    pub message: Reason,
    #[cbor(n(4), default)]
    pub details: Box<AlertDetails>,
    /// The rules that the launch recorded, with the task's first. If it recorded none, the job's current rules apply.
    #[cbor(n(5), default, with = "format::shared")]
    pub notify_rules: Option<Arc<[NotifyRule]>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct AlertDetails {
    #[n(0)]
    pub task: Option<TaskName>,
    #[n(1)]
    pub item: Option<String>,
    /// The pool of `task`.
    #[n(2)]
    pub pool: Option<PoolName>,
    /// The last log lines of the alert's own attempt, which the worker has redacted. They are never those of the root cause,
    /// which may belong to another team.
    #[n(3)]
    pub log_tail: Option<String>,
    #[n(4)]
    pub owner: Option<String>,
    #[n(5)]
    pub runbook_url: Option<String>,
    #[n(6)]
    pub root_cause: Option<RootCause>,
    /// The scheduled times that a `backlog` alert reports as skipped.
    #[n(7)]
    pub skipped_times: Option<ScheduledTimeRange>,
    /// Whether only the task's rules receive the alert, and not the job's.
    #[n(8)]
    pub is_task_only: bool,
    #[n(9)]
    pub is_muted: bool,
}

/// The condition outside a run that has caused its alert.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub enum RootCause {
    /// The last job in the chain of `after` that the run waits for.
    #[n(0)]
    Upstream {
        #[n(0)]
        job: JobName,
        #[n(1)]
        times: ScheduledTimeRange,
        #[n(2)]
        status: AwaitedRunStatus,
        /// The run that covers one of `times`, if it is open or is the job's last run.
        #[n(3)]
        launch: Option<LaunchName>,
    },
    #[n(1)]
    OpenBreaker(#[n(0)] PoolName),
    #[n(2)]
    PausedPool(#[n(0)] PoolName),
}

/// What a group of alerts, and an incident, is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub enum AlertSubject {
    #[n(0)]
    Job(#[n(0)] JobName),
    #[n(1)]
    Pool(#[n(0)] PoolName),
    /// The jobs beyond the number that one notification describes separately.
    #[n(2)]
    OtherJobs,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct NotifyRule {
    #[n(0)]
    pub destination: Destination,
    #[n(1)]
    pub on: Box<[AlertKind]>,
}

/// The keys `notify` and `deadline` of a task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct TaskAlerting {
    #[n(0)]
    pub notify: Box<[NotifyRule]>,
    /// The maximum time from a launch's scheduled time to the task's success.
    #[n(1)]
    pub deadline: Option<Duration>,
}

impl Alert {
    pub fn new(at: Timestamp, kind: AlertKind, launch: LaunchName, message: Reason) -> Self {
        Self { at, kind, launch, message, details: Box::default(), notify_rules: None }
    }

    /// Attributes the alert to `task`, and adds the task's rules.
    pub fn set_task(&mut self, task: &TaskSpec, is_task_only: bool) {
        let details = &mut *self.details;
        (details.task, details.pool) = (Some(task.name.clone()), task.pool.clone());
        details.is_task_only = is_task_only;
        if is_task_only || !task.get_notify_rules().is_empty() {
            let job_rules = self.notify_rules.as_deref().filter(|_| !is_task_only);
            let rules = task.get_notify_rules().iter().chain(job_rules.unwrap_or_default());
            self.notify_rules = Some(rules.cloned().collect());
        }
    }

    /// Returns the root cause's job or pool, or else the alert's own job.
    pub fn get_subject(&self) -> AlertSubject {
        match &self.details.root_cause {
            None => AlertSubject::Job(self.launch.job.clone()),
            Some(RootCause::Upstream { job, .. }) => AlertSubject::Job(job.clone()),
            Some(RootCause::OpenBreaker(pool) | RootCause::PausedPool(pool)) => {
                AlertSubject::Pool(pool.clone())
            }
        }
    }

    /// Returns the action that fixes the alert, or its root cause. Returns `None` for an alert that requires no action.
    pub fn get_remedy(&self) -> Option<Remedy> {
        let (launch, details) = (self.launch.clone(), &*self.details);
        let create_backfill =
            |from, to| Remedy::BackfillTimes { job: launch.job.clone(), from, to };
        let cause = match &self.message {
            Reason::DeadlineMissed(_, cause) => cause,
            Reason::Alert(reason)
                if let AlertReason::TaskDeadlineMissed { cause, .. } = &**reason =>
            {
                cause
            }
            message => message,
        };
        Some(match (self.kind, &details.root_cause, cause) {
            (AlertKind::Success | AlertKind::Recovered, ..) => return None,
            (AlertKind::Retry, ..) => Remedy::ShowRun { launch },
            (AlertKind::Unknown, ..) => Remedy::ResolveRun {
                launch,
                task: details.task.clone(),
                needs_item: details.item.is_some(),
            },
            // A failed run needs a rerun even after its root cause has been fixed.
            (AlertKind::Failure, ..) => Remedy::RerunFailed {
                launch,
                task: details.task.clone().filter(|_| details.is_task_only),
            },
            (_, Some(root_cause), _) => root_cause.get_remedy(),
            _ if let Some(times) = details.skipped_times => {
                create_backfill(times.first, times.last)
            }
            (.., Reason::RunEnded(..) | Reason::Dropped { .. }) => {
                Remedy::RerunFailed { launch, task: None }
            }
            (AlertKind::Deadline, _, Reason::LaunchSkipped(_)) => {
                create_backfill(launch.scheduled_at, launch.scheduled_at)
            }
            (.., Reason::LaunchingBlocked | Reason::LaunchLate) => Remedy::ShowStatus,
            (AlertKind::Backlog, ..) => Remedy::ShowJobRuns { job: launch.job },
            _ => Remedy::ShowRun { launch },
        })
    }
}

impl RootCause {
    fn get_remedy(&self) -> Remedy {
        match self.clone() {
            Self::Upstream { launch: Some(launch), status: AwaitedRunStatus::Failed, .. } => {
                Remedy::RerunUpstream { launch }
            }
            Self::Upstream { launch: Some(launch), .. } => Remedy::ShowRun { launch },
            Self::Upstream { job, .. } => Remedy::ShowJobRuns { job },
            Self::OpenBreaker(pool) => Remedy::CloseBreaker { pool },
            Self::PausedPool(pool) => Remedy::ResumePool { pool },
        }
    }
}

impl fmt::Display for RootCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upstream { launch: Some(launch), status, .. } => {
                write!(f, "upstream {launch} {status}")
            }
            Self::Upstream { job, status, .. } => write!(f, "upstream {job} {status}"),
            Self::OpenBreaker(pool) => write!(f, "the circuit breaker of pool {pool} is open"),
            Self::PausedPool(pool) => write!(f, "pool {pool} is paused"),
        }
    }
}

impl fmt::Display for AlertSubject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Job(job) => write!(f, "{job}"),
            Self::Pool(pool) => write!(f, "pool {pool}"),
            Self::OtherJobs => f.write_str("other jobs"),
        }
    }
}

impl NotifyRule {
    /// Returns whether the `on` of any of `rules` has `kind`.
    pub fn is_kind_selected(rules: &[Self], kind: AlertKind) -> bool {
        rules.iter().any(|rule| rule.on.contains(&kind))
    }
}

impl TaskSpec {
    pub fn get_notify_rules(&self) -> &[NotifyRule] {
        self.alerting.as_ref().map_or(&[], |alerting| &alerting.notify)
    }

    pub fn get_deadline(&self) -> Option<Duration> {
        self.alerting.as_ref()?.deadline
    }

    /// Calls `update`, and stores the result only if it differs from the default, so that equivalent tasks are equal.
    pub fn update_alerting(&mut self, update: impl FnOnce(&mut TaskAlerting)) {
        let mut alerting = self.alerting.take().unwrap_or_default();
        update(&mut alerting);
        self.alerting = Some(alerting).filter(|alerting| **alerting != TaskAlerting::default());
    }
}
