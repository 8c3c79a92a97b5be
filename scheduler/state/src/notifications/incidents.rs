//! Tracks the incidents of the destinations whose `on` has `recovered`.
//!
//! An incident is one subject at one destination, and has the jobs that were alerted under that subject. A job leaves all its
//! incidents when none of its launches is missing, and an incident is recovered when its last job leaves.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_model::{
    Alert, AlertKind, AlertSubject, Destination, JobName, LaunchName, NotifyRule, Reason, Team,
    Timestamp, format,
};

/// A week of failures of a job that runs every minute.
pub(super) const MAX_MISSING_LAUNCHES_PER_JOB: usize = 10_000;
/// Bounds a team's missing launches at about 6 MB.
const MAX_MISSING_LAUNCHES_PER_TEAM: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(super) struct IncidentTracker {
    #[cbor(n(0), with = "format::foreign")]
    incidents: OrdMap<IncidentKey, Incident>,
    #[cbor(n(1), with = "format::foreign")]
    jobs: OrdMap<JobName, AffectedJob>,
    #[cbor(n(2), with = "format::foreign")]
    missing_launch_counts: OrdMap<Team, usize>,
    #[n(3)]
    last_opened_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(super) struct IncidentKey {
    #[n(0)]
    pub destination: Destination,
    #[n(1)]
    pub team: Team,
    #[n(2)]
    pub subject: AlertSubject,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub(super) struct Incident {
    /// Unique among all incidents, and not repeated after a restore, as a counter would be.
    #[n(0)]
    pub opened_at: Timestamp,
    #[n(1)]
    job_count: u32,
    /// Whether a job has left with data that may still be missing, so that the incident closes without a recovery.
    #[n(2)]
    is_unrecoverable: bool,
    /// The rules of the first alert.
    #[cbor(n(3), with = "format::shared")]
    pub notify_rules: Option<Arc<[NotifyRule]>>,
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
struct AffectedJob {
    /// The launches that were alerted, and have not succeeded since. A backfill is named as its scheduled time.
    #[cbor(n(0), with = "format::foreign")]
    missing_launches: OrdSet<LaunchName>,
    /// Whether a limit has excluded a launch from `missing_launches`.
    #[n(1)]
    has_untracked_launch: bool,
    #[n(2)]
    incident_keys: BTreeSet<IncidentKey>,
}

impl IncidentTracker {
    pub fn list_missing_launches(&self, job: &JobName) -> Vec<LaunchName> {
        self.jobs.get(job).map_or_default(|job| job.missing_launches.iter().cloned().collect())
    }

    pub fn is_job_affected(&self, job: &JobName) -> bool {
        self.jobs.contains_key(job)
    }

    /// Records the launches that must succeed before the job of `alert` recovers, even if `alert` is muted or not sent.
    pub fn record_missing_launches(&mut self, alert: &Alert) {
        let (job, rules) = (&alert.launch.job, alert.notify_rules.as_deref().unwrap_or_default());
        if !NotifyRule::is_kind_selected(rules, AlertKind::Recovered) && !self.is_job_affected(job)
        {
            return;
        }
        for launch in list_missing_launches(alert) {
            let team_count = self.missing_launch_counts.entry(Team::from_job(job)).or_default();
            let AffectedJob { missing_launches, has_untracked_launch, .. } =
                self.jobs.entry(job.clone()).or_default();
            if missing_launches.contains(&launch) {
                continue;
            }
            if missing_launches.len() < MAX_MISSING_LAUNCHES_PER_JOB
                && *team_count < MAX_MISSING_LAUNCHES_PER_TEAM
            {
                missing_launches.insert(launch);
                *team_count += 1;
            } else {
                *has_untracked_launch = true;
            }
        }
    }

    /// Adds the job of `alert` to the incident of `subject`, which it opens if necessary. Returns the incident's `opened_at`.
    pub fn join_incident(
        &mut self,
        destination: &Destination,
        subject: AlertSubject,
        alert: &Alert,
    ) -> Timestamp {
        let job = &alert.launch.job;
        let key =
            IncidentKey { destination: destination.clone(), team: Team::from_job(job), subject };
        let incident = self.incidents.entry(key.clone()).or_insert_with(|| {
            let next_unique_time = self.last_opened_at.map(|at| at + Duration::from_micros(1));
            let opened_at = *self
                .last_opened_at
                .insert(next_unique_time.map_or(alert.at, |at| at.max(alert.at)));
            let notify_rules = alert.notify_rules.clone();
            Incident { opened_at, job_count: 0, is_unrecoverable: false, notify_rules }
        });
        incident.job_count +=
            u32::from(self.jobs.entry(job.clone()).or_default().incident_keys.insert(key));
        incident.opened_at
    }

    /// Records that `launch` is no longer missing. If its job thereby recovers from its incidents, returns those that it closes.
    pub fn resolve_launch(&mut self, launch: &LaunchName) -> Option<Vec<(IncidentKey, Incident)>> {
        let job = self.jobs.get_mut(&launch.job)?;
        let was_missing = job.missing_launches.remove(&launch.strip_backfill_suffix()).is_some();
        let is_complete = job.missing_launches.is_empty();
        let is_recovered = !job.has_untracked_launch && !job.incident_keys.is_empty();
        self.release_launches(&launch.job, was_missing.into());
        let closed_incidents = is_complete.then(|| self.leave_incidents(&launch.job, is_recovered));
        closed_incidents.filter(|_| is_recovered)
    }

    pub fn remove_job(&mut self, job: &JobName) {
        self.leave_incidents(job, false);
    }

    /// Returns the incidents that are recovered because `job` was their last job.
    fn leave_incidents(
        &mut self,
        job: &JobName,
        is_recovered: bool,
    ) -> Vec<(IncidentKey, Incident)> {
        let Some(affected_job) = self.jobs.remove(job) else { return Vec::new() };
        self.release_launches(job, affected_job.missing_launches.len());
        let leave_incident = |key: IncidentKey| {
            let incident = self.incidents.get_mut(&key)?;
            incident.job_count -= 1;
            incident.is_unrecoverable |= !is_recovered;
            (incident.job_count == 0).then(|| self.incidents.remove_with_key(&key))?
        };
        let closed_incidents = affected_job.incident_keys.into_iter().filter_map(leave_incident);
        closed_incidents.filter(|(_, incident)| !incident.is_unrecoverable).collect()
    }

    fn release_launches(&mut self, job: &JobName, launch_count: usize) {
        let team = Team::from_job(job);
        let team_count = self.missing_launch_counts.remove(&team).unwrap_or(0);
        if team_count > launch_count {
            self.missing_launch_counts.insert(team, team_count - launch_count);
        }
    }
}

/// As for deadlines, the first and the last time represent a range of skipped times.
fn list_missing_launches(Alert { kind, launch, message, details, .. }: &Alert) -> Vec<LaunchName> {
    match (kind, details.skipped_times, message) {
        (_, Some(times), _) => [times.first, times.last]
            .map(|time| LaunchName::from_schedule(launch.job.clone(), time))
            .into(),
        (AlertKind::Failure | AlertKind::Unknown | AlertKind::Deadline, ..)
        | (AlertKind::Backlog, _, Reason::Dropped { .. }) => vec![launch.strip_backfill_suffix()],
        // A skipped message cannot be rerun, and an open breaker only delays a run. The job's next success ends either.
        _ => Vec::new(),
    }
}
