//! Orders each team's jobs by due time, and the teams by their earliest due time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stagger_model::Timestamp;

use crate::JobId;

pub(crate) type TeamDueJobs = BTreeSet<(Timestamp, JobId)>;

#[derive(Debug, Default)]
pub(crate) struct DueQueue {
    /// Contains no empty set.
    jobs_by_team: BTreeMap<Arc<str>, TeamDueJobs>,
    /// The earliest due time of each team.
    heads: BTreeSet<(Timestamp, Arc<str>)>,
}

impl DueQueue {
    /// Returns a copy of `team` that shares its allocation with the team's other jobs.
    pub fn intern_team(&self, team: &str) -> Arc<str> {
        self.jobs_by_team.get_key_value(team).map_or_else(|| team.into(), |(team, _)| team.clone())
    }

    /// Moves the job `id` of `team` from the due time `old` to `new`. `None` means that the job is not queued.
    pub fn move_job(
        &mut self,
        team: &Arc<str>,
        id: JobId,
        old: Option<Timestamp>,
        new: Option<Timestamp>,
    ) {
        if old == new {
            return;
        }
        let jobs = self.jobs_by_team.entry(team.clone()).or_default();
        let old_head = jobs.first().map(|&(due_at, _)| due_at);
        if let Some(due_at) = old {
            jobs.remove(&(due_at, id));
        }
        jobs.extend(new.map(|due_at| (due_at, id)));
        let new_head = jobs.first().map(|&(due_at, _)| due_at);
        if old_head != new_head {
            if let Some(due_at) = old_head {
                self.heads.remove(&(due_at, team.clone()));
            }
            match new_head {
                Some(due_at) => _ = self.heads.insert((due_at, team.clone())),
                None => _ = self.jobs_by_team.remove(team),
            }
        }
    }

    pub fn get_next_due_time(&self) -> Option<Timestamp> {
        self.heads.first().map(|&(due_at, _)| due_at)
    }

    /// Lists the jobs of each team that has a job due at `now`, in the order of the teams' earliest due times.
    pub fn list_due_teams(&self, now: Timestamp) -> impl Iterator<Item = &TeamDueJobs> {
        let heads = self.heads.iter().take_while(move |&&(due_at, _)| due_at <= now);
        heads.map(|(_, team)| &self.jobs_by_team[team])
    }
}
