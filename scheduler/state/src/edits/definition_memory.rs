//! Bounds the memory of the cluster's definitions, and shares it between teams as the memory of open runs is shared.

use std::collections::{BTreeMap, BTreeSet};

use minicbor::{Decode, Encode};
use stagger_model::definition_memory::estimate_job_bytes;
use stagger_model::{PoolName, PoolSpec, Team, format};
use stagger_timetable::{
    DefinitionMemoryUsage, JOB_BYTES, SMALL_DEFINITION_BYTES, TeamMemoryUsage, TimetableEdit,
};

use crate::{CommandError, DefinitionEdit, ReplicatedState};

/// Bounds all staged applies except the largest, which the limit of one apply bounds. It fits 90,000 jobs with distinct commands.
pub const MAX_CONCURRENT_STAGED_BYTES: u64 = 128 * 1024 * 1024;
/// A map entry with the longest team name. Counting entries instead of names keeps a sum over all pools fast.
const TEAM_WEIGHT_BYTES: u64 = 256;

/// The limit on the number of pools bounds the rest of a pool's definition.
fn estimate_pool_bytes(spec: &PoolSpec) -> u64 {
    TEAM_WEIGHT_BYTES * spec.team_weights.len() as u64
}

/// Each limit is a capacity, and a multiple of the free memory that a team may use.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub enum DefinitionLimit {
    /// One team's share of an empty cluster is 512 MiB, as in one apply. A server that loads a snapshot has this text twice.
    #[n(0)]
    Large,
    /// Fits a server with 2 GiB while it writes a snapshot. One team's share fits a million jobs with distinct commands.
    #[n(1)]
    All,
}

impl DefinitionLimit {
    pub(crate) fn get_capacity_bytes(self) -> u64 {
        match self {
            Self::Large => 768 * 1024 * 1024,
            Self::All => 1_408 * 1024 * 1024,
        }
    }

    /// Returns how much one team may use if all teams use `total_bytes`.
    pub(crate) fn compute_team_limit(self, total_bytes: u64) -> u64 {
        self.get_team_multiple() * self.get_capacity_bytes().saturating_sub(total_bytes)
    }

    fn get_team_multiple(self) -> u64 {
        match self {
            Self::Large => 2,
            Self::All => 16,
        }
    }

    pub(crate) fn get_subject(self) -> &'static str {
        match self {
            Self::Large => "large definitions",
            Self::All => "jobs and definitions",
        }
    }

    fn select_usage(self, usage: &DefinitionMemoryUsage) -> &TeamMemoryUsage {
        match self {
            Self::Large => &usage.large,
            Self::All => &usage.all,
        }
    }

    /// Returns the largest total of `before` at which [`Self::validate_growth`] accepts the same growth.
    fn compute_max_total(self, before: &TeamMemoryUsage, after: &TeamMemoryUsage) -> u64 {
        let growth_bytes = after.total_bytes.saturating_sub(before.total_bytes);
        if growth_bytes == 0 {
            return u64::MAX;
        }
        let teams = after.bytes_by_team.iter();
        let growing_teams = teams.filter(|&(team, &bytes)| bytes > before.get_team_bytes(team));
        let team_bytes = growing_teams.map(|(_, &bytes)| bytes).max().unwrap_or(0);
        let free_bytes = team_bytes.div_ceil(self.get_team_multiple());
        self.get_capacity_bytes().saturating_sub(free_bytes + growth_bytes)
    }

    fn validate_growth(
        self,
        before: &TeamMemoryUsage,
        after: &TeamMemoryUsage,
    ) -> Result<(), CommandError> {
        let total_bytes = after.total_bytes;
        if total_bytes <= before.total_bytes {
            return Ok(());
        }
        let limit_bytes = self.compute_team_limit(total_bytes);
        let exceeding_team = (after.bytes_by_team.iter())
            .find(|&(team, &bytes)| bytes > limit_bytes && bytes > before.get_team_bytes(team));
        match exceeding_team {
            Some((team, &team_bytes)) => Err(CommandError::TeamDefinitionLimit {
                limit: self,
                team: team.clone(),
                team_bytes,
                total_bytes,
            }),
            // Replacing a definition that another team also uses enlarges only the total.
            None if total_bytes > self.get_capacity_bytes() => {
                Err(CommandError::ClusterDefinitionLimit { limit: self, total_bytes })
            }
            None => Ok(()),
        }
    }
}

/// The cluster's totals up to which a planner's validation holds. Repeating it for a million edits would delay launches by seconds.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub struct MaxDefinitionTotals {
    #[n(0)]
    large_bytes: u64,
    #[n(1)]
    all_bytes: u64,
}

/// An upper bound on the memory of edits, while they are staged and after they are activated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct EditMemory {
    #[n(0)]
    pub(super) total_bytes: u64,
    #[n(1)]
    has_large_definition: bool,
}

impl EditMemory {
    fn from_edits(edits: &[DefinitionEdit]) -> Self {
        let mut memory = Self::default();
        memory.add_edits(edits);
        memory
    }

    pub(super) fn add_edits(&mut self, edits: &[DefinitionEdit]) {
        self.total_bytes += JOB_BYTES * edits.len() as u64;
        let (mut previous_spec, mut spec_bytes, mut teams) = (None, 0, BTreeSet::new());
        for edit in edits {
            match edit {
                DefinitionEdit::Job(TimetableEdit::Put { name, spec, .. }) => {
                    if previous_spec.replace(spec) != Some(spec) {
                        spec_bytes =
                            estimate_job_bytes(spec, format::get_encoded_size(&**spec)) as u64;
                        self.total_bytes += spec_bytes.saturating_sub(SMALL_DEFINITION_BYTES);
                        self.has_large_definition |= spec_bytes > SMALL_DEFINITION_BYTES;
                        teams.clear();
                    }
                    if teams.insert(name.get_team()) {
                        self.total_bytes += spec_bytes.min(SMALL_DEFINITION_BYTES);
                    }
                }
                DefinitionEdit::PutPool(_, spec, _) => {
                    self.total_bytes += estimate_pool_bytes(spec);
                    self.has_large_definition |= !spec.team_weights.is_empty();
                }
                _ => {}
            }
        }
    }
}

impl ReplicatedState {
    /// Returns the memory that the definitions of jobs and pools would use after `edits`.
    pub fn compute_definition_memory<'a>(
        &self,
        edits: impl IntoIterator<Item = &'a DefinitionEdit>,
    ) -> DefinitionMemoryUsage {
        let mut edited_pools = BTreeMap::<&PoolName, Option<&PoolSpec>>::new();
        let job_edits = edits.into_iter().filter_map(|edit| {
            match edit {
                DefinitionEdit::Job(edit) => return Some(edit),
                DefinitionEdit::PutPool(name, spec, _) => edited_pools.insert(name, Some(spec)),
                DefinitionEdit::RemovePool(name) => edited_pools.insert(name, None),
                DefinitionEdit::SetBackfillWindow(..) => None,
            };
            None
        });
        let mut usage = self.timetable.compute_memory_usage(job_edits);
        let retained_pools = (self.engine.list_pools())
            .filter_map(|(name, spec, _)| (!edited_pools.contains_key(name)).then_some(spec));
        let pools = retained_pools.chain(edited_pools.values().flatten().copied());
        for spec in pools.filter(|spec| !spec.team_weights.is_empty()) {
            let pool_bytes = estimate_pool_bytes(spec) as i64;
            usage.add_large_bytes(&spec.team, pool_bytes, pool_bytes);
        }
        usage
    }

    /// Rejects `edits` if they enlarge the definitions above a team's share. Edits that do not enlarge
    /// them are always accepted. Applies of different teams do not conflict, so the planner's check is repeated when the edits commit.
    /// Returns `None` if the estimate of `edits` suffices.
    pub fn validate_definition_memory(
        &self,
        edits: &[DefinitionEdit],
    ) -> Result<Option<MaxDefinitionTotals>, CommandError> {
        self.validate_estimated_edits(edits, EditMemory::from_edits(edits), None)
    }

    /// Like [`Self::validate_definition_memory`]. `memory` is the estimate of `edits`.
    pub(super) fn validate_estimated_edits<'a>(
        &self,
        edits: impl IntoIterator<Item = &'a DefinitionEdit>,
        memory: EditMemory,
        max_totals: Option<MaxDefinitionTotals>,
    ) -> Result<Option<MaxDefinitionTotals>, CommandError> {
        let before = self.compute_definition_memory([]);
        if max_totals.is_some_and(|MaxDefinitionTotals { large_bytes, all_bytes }| {
            before.large.total_bytes <= large_bytes && before.all.total_bytes <= all_bytes
        }) {
            return Ok(max_totals);
        }
        // The upper bound saves a pass over a million edits.
        let max_bytes = before.all.total_bytes + memory.total_bytes;
        if !memory.has_large_definition
            && max_bytes <= DefinitionLimit::All.compute_team_limit(max_bytes)
        {
            return Ok(None);
        }
        let after = self.compute_definition_memory(edits);
        let validate_limit = |limit: DefinitionLimit| {
            let (before, after) = (limit.select_usage(&before), limit.select_usage(&after));
            limit.validate_growth(before, after).map(|()| limit.compute_max_total(before, after))
        };
        Ok(Some(MaxDefinitionTotals {
            large_bytes: validate_limit(DefinitionLimit::Large)?,
            all_bytes: validate_limit(DefinitionLimit::All)?,
        }))
    }

    /// Lists the teams that use at least three quarters of their share of a limit, each with its usage.
    pub(crate) fn list_teams_near_definition_limit(&self) -> Vec<(DefinitionLimit, Team, u64)> {
        let usage = self.compute_definition_memory([]);
        let list_teams = |limit: DefinitionLimit| {
            let usage = limit.select_usage(&usage);
            let threshold = limit.compute_team_limit(usage.total_bytes) / 4 * 3;
            let teams = usage.bytes_by_team.iter().filter(move |&(_, &bytes)| bytes >= threshold);
            teams.map(move |(team, &bytes)| (limit, team.clone(), bytes))
        };
        [DefinitionLimit::Large, DefinitionLimit::All].into_iter().flat_map(list_teams).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use stagger_model::{JobSpec, Pipeline, ProcessSpec, ScheduleSpec, TaskCommand, TaskSpec};
    use stagger_timetable::DefinitionSource;

    use super::*;

    /// Scales the usage of 100 jobs of one team to `job_count`, and returns whether an empty cluster accepts it.
    fn accepts_jobs(job_count: u64, is_distinct: bool) -> bool {
        let create_edit = |index: u32| {
            let command =
                format!("./load.sh --table table{:06}", if is_distinct { index } else { 0 });
            let task =
                TaskSpec::from_main_process(ProcessSpec::new(TaskCommand::Script(command.into())));
            let spec = Arc::new(JobSpec {
                timing: ScheduleSpec {
                    schedules: ["? * * * *".into()].into(),
                    ..Default::default()
                },
                pipeline: Some(Pipeline::new(vec![task]).into()),
                ..JobSpec::default()
            });
            let (name, origin) =
                (format!("a.j{index}").parse().unwrap(), DefinitionSource::Applied);
            DefinitionEdit::Job(TimetableEdit::Put { name, spec, origin, paused: false })
        };
        let edits = Vec::from_iter((0..100).map(create_edit));
        let usage = ReplicatedState::default().compute_definition_memory(&edits);
        assert_eq!(usage.large.total_bytes, 0);
        assert_eq!(usage.all.total_bytes, EditMemory::from_edits(&edits).total_bytes);
        let total_bytes = usage.all.total_bytes * job_count / 100;
        let bytes_by_team = imbl::OrdMap::unit("a".parse().unwrap(), total_bytes);
        let after = TeamMemoryUsage { total_bytes, bytes_by_team };
        DefinitionLimit::All.validate_growth(&TeamMemoryUsage::default(), &after).is_ok()
    }

    #[test]
    fn accepts_growth_up_to_max_total_and_not_above() {
        let create_usages = |total_bytes| {
            [0, 1_000_001].map(|growth_bytes: u64| TeamMemoryUsage {
                total_bytes: total_bytes + growth_bytes,
                bytes_by_team: imbl::OrdMap::unit("a".parse().unwrap(), 500 + growth_bytes),
            })
        };
        for limit in [DefinitionLimit::Large, DefinitionLimit::All] {
            let [before, after] = create_usages(500);
            let max_total = limit.compute_max_total(&before, &after);
            let results = [max_total, max_total + 1]
                .map(create_usages)
                .map(|[before, after]| limit.validate_growth(&before, &after).is_ok());
            assert_eq!(results, [true, false]);
        }
    }

    #[test]
    fn accepts_one_million_distinct_or_two_million_identical_jobs() {
        assert!(accepts_jobs(1_000_000, true));
        assert!(accepts_jobs(2_000_000, false));
        assert!(!accepts_jobs(1_200_000, true));
    }
}
