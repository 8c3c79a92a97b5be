//! Commits reruns and marks, unless a run has changed since they were planned.

use std::collections::BTreeSet;
use std::sync::Arc;

use stagger_engine::{MarkSpec, RerunSpec, RunAmendment};
use stagger_model::{AuditRow, HistoryEvent, JobName, LaunchName, TaskName, Team, Timestamp};

use super::audit::create_rerun_audit_event;
use super::{CommandError, ReplicatedState, RerunBatch};

/// An audit row counts further tasks, so that it stays readable. The table `tasks` has them all.
const MAX_AUDITED_TASKS: usize = 20;

impl RerunBatch {
    pub(super) fn list_jobs(&self) -> BTreeSet<JobName> {
        let launches = self.reruns.iter().map(|rerun| &rerun.new_run.launch);
        let launches = launches.chain(self.amendments.iter().map(|amendment| &amendment.launch));
        launches.map(|launch| launch.job.clone()).collect()
    }
}

impl ReplicatedState {
    /// Fails if any of `awaiting_tasks` has started, and so would not wait for the new result of its upstream job.
    pub(super) fn validate_awaiting_tasks(
        &self,
        awaiting_tasks: &[(LaunchName, Vec<TaskName>)],
    ) -> Result<(), CommandError> {
        for (launch, tasks) in awaiting_tasks {
            self.engine.get_run_state(launch).ok_or(CommandError::Conflict)?;
            // The next plan restarts a task that has finished, or reports one that is in progress.
            let result = self.engine.validate_tasks_awaiting_upstream(launch, tasks);
            result.or(Err(CommandError::Conflict))?;
        }
        Ok(())
    }

    /// Returns the audit events. A planner also calls this on a copy of the state, to preview a mark.
    pub fn apply_rerun_batch(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        RerunBatch { reruns, awaiting_tasks, amendments }: RerunBatch,
    ) -> Result<Vec<HistoryEvent>, CommandError> {
        self.validate_awaiting_tasks(&awaiting_tasks)?;
        let reopened_launches = BTreeSet::from_iter(reruns.iter().map(|run| &run.new_run.launch));
        let is_current = |amendment: &RunAmendment| {
            reopened_launches.contains(&amendment.launch)
                || self.engine.is_amendment_current(amendment)
        };
        amendments.iter().all(is_current).ok_or(CommandError::Conflict)?;
        self.validate_rerun_memory(&reruns)?;

        let amended_launches = BTreeSet::from_iter(amendments.iter().map(|run| &run.launch));
        let events = (reruns.iter())
            .filter(|rerun| !amended_launches.contains(&rerun.new_run.launch))
            .map(|rerun| create_rerun_audit_event(at, actor, rerun))
            .chain(amendments.iter().map(|amendment| create_audit_event(at, actor, amendment)))
            .collect();
        let get_spec = |launch: &LaunchName| Some(&*self.timetable.get_job(&launch.job)?.spec);
        let attach_spec =
            |rerun: RerunSpec| get_spec(&rerun.new_run.launch).map(|spec| (rerun, spec));
        let attach_pipeline = |amendment: RunAmendment| {
            let pipeline = get_spec(&amendment.launch).and_then(|spec| spec.pipeline.as_ref());
            (amendment, pipeline)
        };
        let reruns = reruns.into_iter().filter_map(attach_spec).collect();
        let amendments = amendments.into_iter().map(attach_pipeline).collect();
        self.engine.apply_reruns(reruns, amendments, actor)?;
        Ok(events)
    }
}

fn create_audit_event(at: Timestamp, actor: &Arc<str>, amendment: &RunAmendment) -> HistoryEvent {
    let (action, detail) = match &amendment.mark {
        Some(mark) => ("mark", format_mark_detail(mark)),
        None => ("rerun", "within the open run".into()),
    };
    HistoryEvent::Audit(AuditRow {
        at,
        actor: actor.clone(),
        action: action.into(),
        target: amendment.launch.to_string(),
        detail: Some(detail),
        team: Some(Team::from_job(&amendment.launch.job)),
    })
}

fn format_mark_detail(MarkSpec { state, note, label, unexecuted_tasks, .. }: &MarkSpec) -> String {
    let subject = label.as_ref().map_or_default(|label| format!("{label} "));
    let mut detail = format!("{subject}marked as {state}");
    if !unexecuted_tasks.is_empty() {
        let names = unexecuted_tasks.iter().take(MAX_AUDITED_TASKS).map(TaskName::as_str);
        let suffix = match unexecuted_tasks.len().saturating_sub(MAX_AUDITED_TASKS) {
            0 => String::new(),
            other_count => format!(" and {other_count} more"),
        };
        detail += &format!(" (not executed: {}{suffix})", Vec::from_iter(names).join(", "));
    }
    detail + &note.as_ref().map_or_default(|note| format!(": {note}"))
}
