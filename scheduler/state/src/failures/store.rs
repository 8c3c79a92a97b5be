//! Stores the unresolved failures of all jobs. At a limit it merges ranges, and never drops one.

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use stagger_model::{JobName, Team, format};

use super::ranges::{FailureRange, JobFailures};

/// Two pages of the list. It applies separately to scheduled times and to triggered runs.
pub(super) const MAX_RANGES_PER_JOB: usize = 100;
/// About 10 MB, or 30 MB with the longest reasons. Above it, a job that fails again retains one range of each type.
pub(super) const MAX_RANGES_PER_TEAM: usize = 100_000;
/// The same limit for all teams together, whose number is not bounded.
const MAX_RANGES: usize = 5 * MAX_RANGES_PER_TEAM;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct FailureStore {
    /// Only jobs with an unresolved failure have an entry.
    #[cbor(n(0), with = "format::foreign")]
    by_job: OrdMap<JobName, JobFailures>,
    #[cbor(n(1), with = "format::foreign")]
    counts_by_team: OrdMap<Team, usize>,
    #[n(2)]
    total_count: usize,
}

impl FailureStore {
    /// Lists the ranges of `job`, or of all jobs if it is `None`.
    pub fn iter_ranges<'a>(
        &'a self,
        job: Option<&'a JobName>,
    ) -> impl Iterator<Item = (&'a JobName, &'a FailureRange)> {
        let selected_job = job.and_then(|job| self.by_job.get_key_value(job));
        let all_jobs = self.by_job.iter().take_while(move |_| job.is_none());
        (selected_job.into_iter().chain(all_jobs))
            .flat_map(|(job, failures)| failures.iter_ranges().map(move |range| (job, range)))
    }

    pub fn iter_team_counts(&self) -> impl Iterator<Item = (&Team, usize)> {
        self.counts_by_team.iter().map(|(team, &count)| (team, count))
    }

    pub(super) fn has_job_failures(&self, job: &JobName) -> bool {
        self.by_job.contains_key(job)
    }

    /// Returns the number of removed ranges.
    pub(crate) fn remove_job(&mut self, job: &JobName) -> usize {
        if !self.has_job_failures(job) {
            return 0;
        }
        self.update_job(job, |failures| std::mem::take(failures).count_ranges())
    }

    /// Calls `update` with the failures of `job`, and then enforces the limits.
    pub(super) fn update_job<T>(
        &mut self,
        job: &JobName,
        update: impl FnOnce(&mut JobFailures) -> T,
    ) -> T {
        let team = Team::from_job(job);
        let mut failures = self.by_job.remove(job).unwrap_or_default();
        let (old_count, team_count) =
            (failures.count_ranges(), self.counts_by_team.remove(&team).unwrap_or(0));
        let result = update(&mut failures);
        if failures.count_ranges() > old_count {
            let is_full = team_count >= MAX_RANGES_PER_TEAM || self.total_count >= MAX_RANGES;
            failures.merge_oldest_ranges(if is_full { 1 } else { MAX_RANGES_PER_JOB });
        }
        let new_count = failures.count_ranges();
        self.total_count = (self.total_count + new_count).saturating_sub(old_count);
        if team_count + new_count > old_count {
            self.counts_by_team.insert(team, team_count + new_count - old_count);
        }
        if new_count > 0 {
            self.by_job.insert(job.clone(), failures);
        }
        result
    }
}

#[cfg(test)]
impl FailureStore {
    /// Simulates the failures of the default team's other jobs.
    pub(super) fn set_team_count(&mut self, count: usize) {
        self.counts_by_team.insert(Team::default(), count);
    }
}
