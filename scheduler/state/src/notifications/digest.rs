//! The alerts of one notification, grouped by kind and subject.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use stagger_model::text::format_count;
use stagger_model::{Alert, AlertKind, AlertSubject, JobName, Timestamp, format};

/// Further subjects of a kind share one group. The limit is for each kind, so that successes displace no failure.
const MAX_GROUPS_PER_KIND: usize = 20;
/// Each recovery needs its own group, so a digest of this many groups is sent at once. Other kinds cannot reach the limit.
const MAX_GROUPS: usize = 200;
/// Bounds a group at about 100 KB. The table `alerts` names the other jobs.
const MAX_LISTED_JOBS: usize = 1_000;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct AlertDigest {
    /// In the order of their first alerts.
    #[n(0)]
    pub groups: Vec<AlertGroup>,
    /// The sum of the groups' counts. In a digest of format 1, it also counts the alerts that have no group.
    #[n(1)]
    pub total_count: u64,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct AlertGroup {
    /// The first alert.
    #[n(0)]
    pub alert: Alert,
    #[n(1)]
    pub count: u64,
    #[n(2)]
    pub subject: AlertSubject,
    /// Identifies the incident, if the destination will receive its recovery.
    #[n(3)]
    pub incident_opened_at: Option<Timestamp>,
    /// The jobs of the other alerts, except the job of `alert`.
    #[cbor(n(4), default)]
    pub other_jobs: BTreeSet<JobName>,
    /// Whether `other_jobs` has reached its limit, and omits a job.
    #[cbor(n(5), default)]
    pub has_unlisted_jobs: bool,
}

impl From<AlertGroup> for AlertDigest {
    fn from(group: AlertGroup) -> Self {
        Self { total_count: group.count, groups: vec![group] }
    }
}

impl AlertDigest {
    pub(super) fn has_group(&self, alert: &Alert) -> bool {
        let subject = alert.get_subject();
        self.groups.iter().any(|group| group.matches_alert(alert, &subject))
    }

    /// Returns the subject of the group to which `alert` belongs.
    pub(super) fn select_subject(&self, alert: &Alert) -> AlertSubject {
        let group_count = self.groups.iter().filter(|group| group.alert.kind == alert.kind).count();
        if group_count < MAX_GROUPS_PER_KIND || self.has_group(alert) {
            alert.get_subject()
        } else {
            AlertSubject::OtherJobs
        }
    }

    pub(super) fn add_alert(
        &mut self,
        alert: &Alert,
        subject: AlertSubject,
        incident_opened_at: Option<Timestamp>,
    ) {
        let Some(group) = self.groups.iter_mut().find(|group| {
            group.matches_alert(alert, &subject) && group.incident_opened_at == incident_opened_at
        }) else {
            return self.push_group(AlertGroup::new(alert.clone(), subject, incident_opened_at));
        };
        self.total_count += 1;
        group.count += 1;
        let job = &alert.launch.job;
        if *job != group.alert.launch.job && !group.other_jobs.contains(job) {
            if group.other_jobs.len() < MAX_LISTED_JOBS {
                group.other_jobs.insert(job.clone());
            } else {
                group.has_unlisted_jobs = true;
            }
        }
    }

    pub(super) fn push_group(&mut self, group: AlertGroup) {
        self.total_count += group.count;
        self.groups.push(group);
    }

    pub(super) fn take_incident_groups(&mut self, opened_at: Timestamp) -> Vec<AlertGroup> {
        let groups =
            self.groups.extract_if(.., |group| group.incident_opened_at == Some(opened_at));
        groups.inspect(|group| self.total_count -= group.count).collect()
    }

    pub(super) fn is_full(&self) -> bool {
        self.groups.len() >= MAX_GROUPS
    }
}

impl AlertGroup {
    pub fn new(alert: Alert, subject: AlertSubject, incident_opened_at: Option<Timestamp>) -> Self {
        let other_jobs = BTreeSet::new();
        Self { alert, count: 1, subject, incident_opened_at, other_jobs, has_unlisted_jobs: false }
    }

    /// The subject's own alerts and those that it has caused are separate groups, so that its own error is always shown.
    fn matches_alert(&self, alert: &Alert, subject: &AlertSubject) -> bool {
        let has_root_cause = |alert: &Alert| alert.details.root_cause.is_some();
        (self.alert.kind, &self.subject) == (alert.kind, subject)
            && (*subject == AlertSubject::OtherJobs
                || has_root_cause(&self.alert) == has_root_cause(alert))
    }

    /// Returns the key that an incident's alerts and its recovery share, in at most 255 ASCII bytes. Without a recovery, all
    /// alerts of a subject have one key. Returns `None` for the kinds that belong to no incident.
    pub fn format_incident_key(&self) -> Option<String> {
        let Alert { kind, launch, .. } = &self.alert;
        let subject = match &self.subject {
            AlertSubject::Job(job) => format!("job/{job}"),
            AlertSubject::Pool(pool) => format!("pool/{pool}"),
            AlertSubject::OtherJobs => format!("team/{}", launch.job.get_team()),
        };
        let suffix = self.incident_opened_at.map_or_default(|at| format!("/{}", at.as_micros()));
        (kind.opens_incident() || *kind == AlertKind::Recovered)
            .then(|| format!("stagger/{subject}{suffix}"))
    }

    /// Describes the first alert, and counts the others. The result contains users' text, which the caller must escape.
    pub fn format_summary(&self) -> String {
        let Alert { kind, launch, message, .. } = &self.alert;
        if *kind == AlertKind::Recovered {
            return format!("{kind}: {}: {message}", self.subject);
        }
        let others = match (self.count - 1, self.other_jobs.len()) {
            (0, _) => String::new(),
            (other_count, 0) => format!(" (and {other_count} more of this job)"),
            (other_count, job_count) => {
                let prefix = if self.has_unlisted_jobs { "over " } else { "" };
                format!(
                    " (and {other_count} more, in {prefix}{})",
                    format_count(job_count, "other job")
                )
            }
        };
        format!("{kind}: {launch}: {message}{others}")
    }
}
