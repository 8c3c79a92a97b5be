//! Rejects the edits that would release runs held by a paused pool, or strand runs that wait for an upstream job.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;

use minicbor::{Decode, Encode};
use stagger_engine::UpstreamLimits;
use stagger_model::text::format_count;
use stagger_model::{JobName, JobSpec, LaunchName, Team, Timestamp};
use stagger_timetable::TimetableEdit;

use super::{Backfill, CommandError, DefinitionEdit, ReplicatedState};

/// Keeps the error short enough to read.
const MAX_LISTED_RUNS: usize = 10;

/// The first runs that an edit affects, and the count of the others.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct AffectedRuns {
    #[n(0)]
    launches: Vec<LaunchName>,
    #[n(1)]
    unlisted_count: usize,
    /// The run count of each of the first other teams, whose job names the editing team may not see.
    #[n(2)]
    counts_by_other_team: BTreeMap<Team, usize>,
}

impl AffectedRuns {
    /// Lists only the launches of `team`, which owns the edited job or pool. Returns `None` if `launches` is empty.
    pub fn from_launches<'a>(
        team: &Team,
        launches: impl Iterator<Item = &'a LaunchName>,
    ) -> Option<Self> {
        let mut runs = Self::default();
        for launch in launches {
            let (launch_team, counts) =
                (Team::from_job(&launch.job), &mut runs.counts_by_other_team);
            if launch_team == *team && runs.launches.len() < MAX_LISTED_RUNS {
                runs.launches.push(launch.clone());
            } else if launch_team != *team
                && (counts.len() < MAX_LISTED_RUNS || counts.contains_key(&launch_team))
            {
                *counts.entry(launch_team).or_default() += 1;
            } else {
                runs.unlisted_count += 1;
            }
        }
        (runs != Self::default()).then_some(runs)
    }
}

impl fmt::Display for AffectedRuns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let team_counts = self
            .counts_by_other_team
            .iter()
            .map(|(team, &count)| format!("{} of team {team}", format_count(count, "run")));
        let labels = self.launches.iter().map(LaunchName::to_string).chain(team_counts);
        f.write_str(&Vec::from_iter(labels).join(", "))?;
        match self.unlisted_count {
            0 => Ok(()),
            count => write!(f, " and {}", format_count(count, "other run")),
        }
    }
}

const NO_TIMES: RangeInclusive<Timestamp> = Timestamp::MAX..=Timestamp::MIN;

/// Returns the range of times at which a job with `spec` can have a scheduled run.
fn get_schedule_range(spec: &JobSpec) -> RangeInclusive<Timestamp> {
    if spec.pipeline.is_none() || spec.timing.schedules.is_empty() {
        return NO_TIMES;
    }
    let (start, end) =
        spec.timing.calendar.as_ref().map_or_default(|calendar| (calendar.start, calendar.end));
    start.unwrap_or(Timestamp::MIN)..=end.unwrap_or(Timestamp::MAX)
}

/// The remaining times of `backfill` will launch with `spec`, which must therefore accept the backfill's values unchanged.
fn validate_backfill_params(
    number: u64,
    backfill: &Backfill,
    spec: &JobSpec,
) -> Result<(), CommandError> {
    let Some(pipeline) = &spec.pipeline else { return Ok(()) };
    let mut params = backfill.params.clone();
    let conflicting_param = match pipeline.normalize_params(&mut params) {
        Ok(()) => (params.into_iter())
            .find_map(|(name, value)| (backfill.params.get(&name) != Some(&value)).then_some(name)),
        Err(error) => Some(error.name),
    };
    conflicting_param.map_or(Ok(()), |param| {
        Err(CommandError::BackfillUsesParam { job: backfill.job.clone(), param, number })
    })
}

impl ReplicatedState {
    /// Runs open and close without changing the state's revision, so the planner's check is repeated when the edits commit.
    pub fn validate_open_runs_after_edits<'a>(
        &self,
        edits: impl Iterator<Item = &'a DefinitionEdit>,
    ) -> Result<(), CommandError> {
        let (mut limits, mut removed_jobs, mut paused_pools) = (Vec::new(), Vec::new(), Vec::new());
        let mut backfills_by_job = BTreeMap::<_, Vec<_>>::new();
        for (number, backfill) in self.list_pending_backfills() {
            backfills_by_job.entry(&backfill.job).or_default().push((number, backfill));
        }
        for edit in edits {
            if let DefinitionEdit::Job(TimetableEdit::Put { name, spec, .. }) = edit
                && let Some(backfills) = backfills_by_job.get(name)
            {
                (backfills.iter())
                    .try_for_each(|&(number, each)| validate_backfill_params(number, each, spec))?;
            }
            match edit {
                DefinitionEdit::Job(TimetableEdit::Remove(job)) => {
                    limits.push((job, NO_TIMES));
                    removed_jobs.push(job);
                }
                DefinitionEdit::Job(TimetableEdit::Put { name, spec, .. })
                    if let range = get_schedule_range(spec)
                        && range != (Timestamp::MIN..=Timestamp::MAX)
                        && let Some(old_range) = self
                            .timetable
                            .get_job(name)
                            .map(|job| get_schedule_range(&job.spec))
                        && (range.start() > old_range.start() || range.end() < old_range.end()) =>
                {
                    limits.push((name, range));
                }
                DefinitionEdit::RemovePool(pool) if self.engine.is_pool_paused(pool) => {
                    paused_pools.push(pool)
                }
                _ => {}
            }
        }
        // Building a tree from sorted names is much faster than inserting each name.
        let (limits, removed_jobs) =
            (UpstreamLimits::from_iter(limits), BTreeSet::from_iter(removed_jobs));
        // Removing a job cancels its waiting runs.
        let stays_open = |launch: &LaunchName| {
            !(removed_jobs.contains(&launch.job) && self.engine.is_run_waiting(launch))
        };
        for pool in paused_pools {
            let launches = self.engine.list_runs_in_pool(pool).filter(|launch| stays_open(launch));
            let owner = self.engine.get_pool_spec(pool).map_or_default(|spec| spec.team.clone());
            if let Some(runs) = AffectedRuns::from_launches(&owner, launches) {
                return Err(CommandError::PoolHoldsRuns(pool.clone(), runs));
            }
        }
        let mut stranded_runs = self
            .engine
            .list_stranded_runs(&limits)
            .filter(|(launch, _)| stays_open(launch))
            .peekable();
        let Some(upstream): Option<&JobName> = stranded_runs.peek().map(|&(_, job)| job) else {
            return Ok(());
        };
        let launches =
            stranded_runs.filter_map(|(launch, job)| (job == upstream).then_some(launch));
        AffectedRuns::from_launches(&Team::from_job(upstream), launches)
            .map_or(Ok(()), |runs| Err(CommandError::JobIsAwaited(upstream.clone(), runs)))
    }
}
