//! Requests that a server planned from a read of state and history, and that are validated as they commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use minicbor::{Decode, Encode};
use stagger_model::{HistoryEvent, JobName, Timestamp, format};

use super::{ChangeOutcome, ChangeRequest, CommandError, ReplicatedState};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(context_bound = "format::SharingContext")]
pub struct PlannedRequest {
    /// The request to execute, or `None` if there is no change and only `response` is recorded.
    #[n(0)]
    pub request: Option<ChangeRequest>,
    /// The revision of each job whose definition or runs the plan read. If any revision has changed, the request fails with
    /// [`CommandError::Conflict`], and the server plans it again.
    #[n(1)]
    pub job_revisions: Vec<(JobName, u64)>,
    /// The encoded response, which a request with the same idempotency key receives.
    #[cbor(n(2), with = "format::foreign")]
    pub response: Option<Bytes>,
}

impl ChangeRequest {
    /// Returns the wrapped request for the `Planned` variant, and `self` for every other variant.
    pub fn get_inner_request(&self) -> Option<&Self> {
        match self {
            Self::Planned(planned) => planned.request.as_ref(),
            request => Some(request),
        }
    }

    pub fn get_inner_request_mut(&mut self) -> Option<&mut Self> {
        match self {
            Self::Planned(planned) => planned.request.as_mut(),
            request => Some(request),
        }
    }

    /// Lists the jobs for which the request opens runs at past scheduled times, or amends open runs.
    fn list_reopened_jobs(&self) -> BTreeSet<JobName> {
        match self {
            Self::Backfill(backfill) => [backfill.job.clone()].into(),
            Self::Reprocess(spec) => spec.list_jobs().cloned().collect(),
            Self::Rerun(batch) => batch.list_jobs(),
            _ => BTreeSet::new(),
        }
    }
}

impl ReplicatedState {
    /// Returns the current revision of each job in `jobs` that exists, for a [`PlannedRequest`].
    pub fn get_job_revisions<'a>(
        &self,
        jobs: impl IntoIterator<Item = &'a JobName>,
    ) -> Vec<(JobName, u64)> {
        let jobs = BTreeSet::from_iter(jobs).into_iter();
        jobs.filter_map(|job| Some((job.clone(), self.timetable.get_job_revision(job)?))).collect()
    }

    pub(super) fn apply_planned_request(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        PlannedRequest { request, job_revisions, response }: PlannedRequest,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let is_current = |(job, revision): &(JobName, u64)| {
            self.timetable.get_job_revision(job) == Some(*revision)
        };
        job_revisions.iter().all(is_current).ok_or(CommandError::Conflict)?;
        let reopened_jobs = request.as_ref().map_or_default(ChangeRequest::list_reopened_jobs);
        let is_backfill =
            matches!(request, Some(ChangeRequest::Backfill(_) | ChangeRequest::Reprocess(_)));
        let outcome = match request {
            Some(request) => self.execute_request(at, actor, request, events)?,
            None => ChangeOutcome::Done,
        };
        for job in &reopened_jobs {
            self.timetable.increment_job_revision(job);
            if is_backfill {
                self.record_backfill_revision(job);
            }
        }
        Ok(ChangeOutcome::Planned(outcome.into(), response))
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use stagger_model::{JobSpec, RunWindow};
    use stagger_timetable::{DefinitionSource, TimetableEdit};

    use super::*;
    use crate::{BackfillSpec, UserChange};

    fn create_state(jobs: &[&str]) -> ReplicatedState {
        let mut state = ReplicatedState::default();
        for job in jobs {
            let (name, spec) = (job.parse().unwrap(), Arc::new(JobSpec::default()));
            let edit =
                TimetableEdit::Put { name, spec, origin: DefinitionSource::Applied, paused: false };
            state.timetable.apply_edit(Timestamp::default(), edit);
        }
        state
    }

    fn plan_backfill(state: &ReplicatedState, job: &str, idempotency_key: u128) -> UserChange {
        let job: JobName = job.parse().unwrap();
        let job_revisions = state.get_job_revisions([&job]);
        let times = vec![(Timestamp::from_seconds(1), RunWindow::default())];
        let backfill = BackfillSpec { job, times, parallelism: None, params: Default::default() };
        let response = Some(idempotency_key.to_string().into());
        let planned = PlannedRequest {
            request: Some(ChangeRequest::Backfill(backfill)),
            job_revisions,
            response,
        };
        UserChange {
            idempotency_key,
            actor: "test".into(),
            request: ChangeRequest::Planned(planned.into()),
        }
    }

    #[test]
    fn rejects_stale_plan_only_for_same_job() {
        let mut state = create_state(&["a", "b"]);
        let changes = [("a", 1), ("a", 2), ("b", 3), ("a", 1)]
            .map(|(job, idempotency_key)| plan_backfill(&state, job, idempotency_key));
        let [first, stale, unrelated, resent] =
            changes.map(|change| state.apply_change(Timestamp::default(), change, &mut Vec::new()));
        assert_eq!(
            first,
            Ok(ChangeOutcome::Planned(ChangeOutcome::Backfill(1).into(), Some("1".into())))
        );
        assert_eq!(stale, Err(CommandError::Conflict));
        assert_matches!(unrelated, Ok(_));
        assert_eq!(resent, first);
        assert_eq!(state.backfills.len(), 2);
    }
}
