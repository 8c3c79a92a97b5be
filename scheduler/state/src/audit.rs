use std::collections::BTreeMap;
use std::sync::Arc;

use stagger_engine::{RerunSpec, RetainedTaskState};
use stagger_model::text::format_count;
use stagger_model::{AuditRow, HistoryEvent, JobName, TaskState, Team, Timestamp};

/// A change to more than `MAX_AUDITED_JOBS` jobs produces one audit event per team instead of one per job.
const MAX_AUDITED_JOBS: usize = 1_000;

pub(super) fn create_audit_event(
    at: Timestamp,
    actor: &str,
    action: &str,
    target: impl ToString,
    team: Option<Team>,
) -> HistoryEvent {
    let (actor, action, target) = (actor.into(), action.into(), target.to_string());
    HistoryEvent::Audit(AuditRow { at, actor, action, target, detail: None, team })
}

/// Creates an audit event whose detail is `change_kind`, followed by `note`.
pub(super) fn create_detailed_audit_event(
    at: Timestamp,
    actor: &Arc<str>,
    action: &str,
    target: String,
    change_kind: String,
    note: Option<&str>,
    team: Option<Team>,
) -> HistoryEvent {
    let detail = Some(note.map(|note| format!("{change_kind}: {note}")).unwrap_or(change_kind));
    HistoryEvent::Audit(AuditRow {
        at,
        actor: actor.clone(),
        action: action.into(),
        target,
        detail,
        team,
    })
}

/// Format 1 logged `--mark-succeeded` as a try in which every task has already succeeded. Its event has the detail `marked as succeeded`.
pub(super) fn create_rerun_audit_event(
    at: Timestamp,
    actor: &Arc<str>,
    rerun: &RerunSpec,
) -> HistoryEvent {
    let has_succeeded =
        |task: &RetainedTaskState| matches!(task.outcome, Some((TaskState::Succeeded, _)));
    let launch = &rerun.new_run.launch;
    HistoryEvent::Audit(AuditRow {
        at,
        actor: actor.clone(),
        action: "rerun".into(),
        target: launch.to_string(),
        detail: rerun.tasks.iter().all(has_succeeded).then(|| "marked as succeeded".into()),
        team: Some(Team::from_job(&launch.job)),
    })
}

/// Appends one event for each job or, above [`MAX_AUDITED_JOBS`], for each team.
pub(super) fn record_job_audit_events<'a>(
    at: Timestamp,
    actor: &Arc<str>,
    action: &str,
    jobs: impl Iterator<Item = (&'a JobName, &'static str)> + Clone,
    note: Option<&str>,
    events: &mut Vec<HistoryEvent>,
) {
    let mut push_event = |target, change_kind, team| {
        events.push(create_detailed_audit_event(at, actor, action, target, change_kind, note, team))
    };
    if jobs.clone().nth(MAX_AUDITED_JOBS).is_none() {
        return jobs.for_each(|(job, change_kind)| {
            push_event(job.to_string(), change_kind.into(), Some(Team::from_job(job)))
        });
    }
    let mut counts_by_team = BTreeMap::new();
    jobs.for_each(|(job, change_kind)| {
        *counts_by_team.entry((job.get_team(), change_kind)).or_insert(0) += 1
    });
    for ((team, change_kind), job_count) in counts_by_team {
        push_event(
            format!("{team}.*"),
            format!("{} {change_kind}", format_count(job_count, "job")),
            team.parse().ok(),
        );
    }
}
