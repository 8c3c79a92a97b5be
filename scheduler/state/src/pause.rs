//! Implements `stagger pause` and `stagger resume`.

use std::collections::BTreeSet;
use std::sync::Arc;

use minicbor::{Decode, Encode};
use stagger_model::{HistoryEvent, JobName, PauseRecord, PoolName, SkipReason, Team, Timestamp};

use super::audit::{create_audit_event, create_detailed_audit_event, record_job_audit_events};
use super::{ChangeOutcome, ChangeRequest, CommandError, ReplicatedState};

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum JobSelection {
    #[n(0)]
    Jobs(#[n(0)] Vec<JobName>),
    /// Every job, or every job of one team.
    #[n(1)]
    All(#[n(0)] Option<Team>),
    /// The jobs that a restore paused, optionally limited to one team.
    #[n(2)]
    Restored(#[n(0)] Option<Team>),
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum PauseTarget {
    #[n(0)]
    Jobs(#[n(0)] JobSelection),
    #[n(1)]
    Pool(#[n(0)] PoolName),
}

impl ChangeRequest {
    /// Creates the request that pauses `target`. A blank `note` is omitted.
    pub fn from_pause(target: PauseTarget, note: Option<&str>) -> Self {
        match (target, note.map(str::trim).filter(|note| !note.is_empty())) {
            (target, Some(note)) => Self::PauseWithNote(target, note.into()),
            (PauseTarget::Jobs(selection), None) => Self::Pause(selection),
            (PauseTarget::Pool(pool), None) => Self::PausePool(pool, true),
        }
    }
}

impl ReplicatedState {
    pub(super) fn pause_with_note(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        target: PauseTarget,
        note: Box<str>,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let record = PauseRecord { at, actor: actor.clone(), note: Some(note) };
        match target {
            PauseTarget::Jobs(selection) => {
                self.update_job_pauses(at, actor, selection, Some(record.into()), events)
            }
            PauseTarget::Pool(pool) => {
                let (label, team) = (format!("pool {pool}"), Some(self.get_pool_owner(&pool)?));
                let (detail, note) = ("paused".into(), record.note.as_deref());
                events.push(create_detailed_audit_event(
                    at, actor, "pause", label, detail, note, team,
                ));
                Ok(ChangeOutcome::Changed(self.engine.pause_pool_with_record(&pool, record).into()))
            }
        }
    }

    pub(super) fn set_pool_paused(
        &mut self,
        at: Timestamp,
        actor: &str,
        pool: &PoolName,
        is_paused: bool,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let action = if is_paused { "pause" } else { "resume" };
        events.push(self.create_pool_audit_event(at, actor, action, pool)?);
        let has_changed = match is_paused {
            true => self.engine.pause_pool(pool, actor),
            false => self.engine.resume_pool(pool),
        };
        Ok(ChangeOutcome::Changed(has_changed.into()))
    }

    pub(super) fn close_pool_breakers(
        &mut self,
        at: Timestamp,
        actor: &str,
        pool: &PoolName,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        events.push(self.create_pool_audit_event(at, actor, "close breaker", pool)?);
        Ok(ChangeOutcome::Changed(self.engine.close_pool_breakers(pool).into()))
    }

    /// Fails if `pool` does not exist.
    fn create_pool_audit_event(
        &self,
        at: Timestamp,
        actor: &str,
        action: &str,
        pool: &PoolName,
    ) -> Result<HistoryEvent, CommandError> {
        let team = self.get_pool_owner(pool)?;
        Ok(create_audit_event(at, actor, action, format!("pool {pool}"), Some(team)))
    }

    fn get_pool_owner(&self, pool: &PoolName) -> Result<Team, CommandError> {
        let spec = self.engine.get_pool_spec(pool);
        Ok(spec.ok_or_else(|| CommandError::NoSuchPool(pool.clone()))?.team.clone())
    }

    pub(super) fn set_jobs_paused(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        selection: JobSelection,
        is_paused: bool,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let record = is_paused.then(|| PauseRecord { at, actor: actor.clone(), note: None }.into());
        self.update_job_pauses(at, actor, selection, record, events)
    }

    /// Pauses the jobs of `selection` if `record` is set, and otherwise resumes them.
    fn update_job_pauses(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        selection: JobSelection,
        record: Option<Arc<PauseRecord>>,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<ChangeOutcome, CommandError> {
        let is_paused = record.is_some();
        let selected_teams = match &selection {
            JobSelection::Jobs(_) => None,
            JobSelection::All(team) | JobSelection::Restored(team) => Some(team.clone()),
        };
        let mut jobs = self.select_jobs(selection)?;
        if is_paused {
            self.pause_backfills(&jobs);
        }
        if selected_teams.is_some() {
            self.start_pending_pause(at, &mut jobs, record.clone());
        } else {
            jobs.retain(|job| match &record {
                Some(record) => self.timetable.pause_job_with_record(job, record),
                None => self.timetable.resume_job(at, job),
            });
            self.record_team_revisions(&jobs);
        }
        if !is_paused {
            match selected_teams {
                Some(team) => self.record_team_resume(team.as_ref()),
                None => self.record_job_resume(&jobs),
            }
        }
        let (action, change_kind) =
            if is_paused { ("pause", "paused") } else { ("resume", "resumed") };
        record_job_audit_events(
            at,
            actor,
            action,
            jobs.iter().map(|job| (job, change_kind)),
            record.as_ref().and_then(|record| record.note.as_deref()),
            events,
        );
        Ok(ChangeOutcome::Changed(jobs.len()))
    }

    /// Releases the notifications of `team`, or of every team if it is `None`.
    fn record_team_resume(&mut self, team: Option<&Team>) {
        self.outbox.record_resume();
        match team {
            Some(team) => drop(self.unresumed_teams.remove(team)),
            None => self.unresumed_teams.clear(),
        }
    }

    /// Releases the notifications of each team whose last restored job is among `resumed_jobs`.
    fn record_job_resume(&mut self, resumed_jobs: &[JobName]) {
        if !resumed_jobs.is_empty() {
            self.outbox.record_resume();
        }
        let teams = resumed_jobs.iter().map(Team::from_job);
        let teams = BTreeSet::from_iter(teams.filter(|team| self.unresumed_teams.contains(team)));
        if !teams.is_empty() {
            let job_counts = self.count_restored_jobs();
            for team in teams.iter().filter(|team| !job_counts.contains_key(team)) {
                self.unresumed_teams.remove(team);
            }
        }
    }

    fn select_jobs(&self, selection: JobSelection) -> Result<Vec<JobName>, CommandError> {
        let (team, restored_only) = match selection {
            JobSelection::Jobs(jobs) => {
                return match jobs.iter().find(|job| self.timetable.get_job(job).is_none()) {
                    Some(missing_job) => Err(CommandError::NoSuchJob(missing_job.clone())),
                    None => Ok(jobs),
                };
            }
            JobSelection::All(team) => (team, false),
            JobSelection::Restored(team) => (team, true),
        };
        let jobs = self.timetable.iter_jobs().filter(|job| job.name.is_in_team(team.as_ref()));
        let jobs = jobs
            .filter(|job| !restored_only || job.get_pause_reason() == Some(SkipReason::Restored));
        Ok(jobs.map(|job| job.name.clone()).collect())
    }
}
