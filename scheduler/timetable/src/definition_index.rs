//! Stores each distinct job definition once, sums their memory by team, and indexes the jobs that have `after`.
//!
//! The sums depend only on the values of the jobs' definitions, so they are equal on all replicas and after decoding a snapshot.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::quality::RandomState;
use imbl::OrdMap;
use stagger_model::definition_memory::{estimate_job_bytes, estimate_pipeline_bytes};
use stagger_model::{JobName, JobSpec, Pipeline, Team, format};

/// A `ScheduledJob`, its name, and its entries in the indexes by name and by due time.
pub const JOB_BYTES: u64 = 448;
/// The size up to which a definition is small. It fits one task with a command of 200 bytes. There can be a million small
/// definitions, so each has only one index entry.
pub const SMALL_DEFINITION_BYTES: u64 = 1_280;
/// The additional index entries of a large definition.
const INDEX_ENTRY_BYTES: u64 = 192;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TeamMemoryUsage {
    pub total_bytes: u64,
    pub bytes_by_team: OrdMap<Team, u64>,
}

impl TeamMemoryUsage {
    pub fn get_team_bytes(&self, team: &Team) -> u64 {
        self.bytes_by_team.get(team).copied().unwrap_or(0)
    }
}

/// A large definition that several teams use counts once in each `total_bytes`, and fully for each of those teams.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DefinitionMemoryUsage {
    /// The jobs and their definitions.
    pub all: TeamMemoryUsage,
    /// The part of `all` by which definitions exceed [`SMALL_DEFINITION_BYTES`].
    pub large: TeamMemoryUsage,
}

impl DefinitionMemoryUsage {
    /// Adds `team_bytes` to `team` and `total_bytes` to the total. Both are negative to release memory.
    pub fn add_large_bytes(&mut self, team: &Team, team_bytes: i64, total_bytes: i64) {
        add_bytes(&mut self.all, team, team_bytes, total_bytes);
        add_bytes(&mut self.large, team, team_bytes, total_bytes);
    }
}

fn add_bytes(usage: &mut TeamMemoryUsage, team: &Team, team_bytes: i64, total_bytes: i64) {
    usage.total_bytes = usage.total_bytes.saturating_add_signed(total_bytes);
    match usage.get_team_bytes(team).saturating_add_signed(team_bytes) {
        0 => usage.bytes_by_team.remove(team),
        team_bytes => usage.bytes_by_team.insert(team.clone(), team_bytes),
    };
}

#[derive(Clone, Copy)]
struct DefinitionSummary {
    /// Identifies the definition's value. The hasher has a random seed, so a collision is improbable for any input.
    hash: u64,
    spec_bytes: u64,
    has_after: bool,
}

/// Splits the size of a definition into the part up to [`SMALL_DEFINITION_BYTES`] and the rest.
fn split_bytes(definition_bytes: u64) -> (i64, i64) {
    let large_bytes = match definition_bytes.saturating_sub(SMALL_DEFINITION_BYTES) {
        0 => 0,
        excess_bytes => excess_bytes + INDEX_ENTRY_BYTES,
    };
    (definition_bytes.min(SMALL_DEFINITION_BYTES) as i64, large_bytes as i64)
}

/// Jobs with metadata often differ only in it, so their pipelines are indexed and counted as separate definitions.
fn get_separate_pipeline(spec: &JobSpec) -> Option<&Arc<Pipeline>> {
    spec.pipeline.as_ref().filter(|_| spec.metadata.is_some())
}

/// A clone shares memory with the original.
#[derive(Clone, Default)]
pub(crate) struct DefinitionIndex {
    pub usage: DefinitionMemoryUsage,
    /// The jobs that have `after`, with their reference count, which is 2 while an edit replaces a definition.
    dependent_jobs: OrdMap<JobName, u8>,
    /// Each definition of each team with its job count, by the hash of both.
    team_definitions: OrdMap<u64, (Arc<JobSpec>, u32)>,
    /// Each separate pipeline of each team with its count in `team_definitions`, by the hash of both.
    team_pipelines: OrdMap<u64, (Arc<Pipeline>, u32)>,
    /// Each large definition with its team count, by its hash.
    large_definitions: OrdMap<u64, (Arc<JobSpec>, u32)>,
    /// Keyed by the addresses in `large_definitions`, so that a large definition is not read again for each of its jobs.
    large_summaries: OrdMap<usize, DefinitionSummary>,
    /// Consecutive jobs often share a small definition, which is then read once.
    last_small_summary: Option<(Arc<JobSpec>, DefinitionSummary)>,
    hasher: RandomState,
}

fn get_address(spec: &Arc<JobSpec>) -> usize {
    Arc::as_ptr(spec).addr()
}

/// Decrements the count of `key`. If it reaches zero, removes the entry and returns its definition.
fn decrement_count<T>(definitions: &mut OrdMap<u64, (Arc<T>, u32)>, key: u64) -> Option<Arc<T>> {
    let (_, count) = definitions.get_mut(&key)?;
    *count -= 1;
    if *count > 0 { None } else { definitions.remove(&key).map(|(spec, _)| spec) }
}

impl DefinitionIndex {
    pub fn iter_dependent_jobs(&self) -> impl Iterator<Item = &JobName> {
        self.dependent_jobs.keys()
    }

    pub fn count_dependent_jobs(&self) -> usize {
        self.dependent_jobs.len()
    }

    fn summarize_definition(&mut self, spec: &Arc<JobSpec>) -> DefinitionSummary {
        if let Some((last_spec, summary)) = &self.last_small_summary
            && Arc::ptr_eq(last_spec, spec)
        {
            return *summary;
        } else if let Some(summary) = self.large_summaries.get(&get_address(spec)) {
            return *summary;
        }
        let job_bytes = estimate_job_bytes(spec, format::get_encoded_size(&**spec));
        let pipeline_bytes =
            get_separate_pipeline(spec).map_or(0, |pipeline| estimate_pipeline_bytes(pipeline));
        let spec_bytes = job_bytes.saturating_sub(pipeline_bytes) as u64;
        let mut tasks = spec.pipeline.iter().flat_map(|pipeline| &pipeline.tasks);
        let has_after = tasks.any(|task| !task.after.is_empty());
        let summary = DefinitionSummary { hash: self.hasher.hash_one(spec), spec_bytes, has_after };
        if spec_bytes <= SMALL_DEFINITION_BYTES {
            self.last_small_summary = Some((spec.clone(), summary));
        }
        summary
    }

    /// Records that `job` uses `spec`. If that is a copy of an indexed definition, returns the original, which the job must store.
    pub fn add_reference(&mut self, job: &JobName, spec: &Arc<JobSpec>) -> Option<Arc<JobSpec>> {
        let (summary, team) = (self.summarize_definition(spec), Team::from_job(job));
        let (small_bytes, large_bytes) = split_bytes(summary.spec_bytes);
        let key = self.hasher.hash_one((job.get_team(), summary.hash));
        if summary.has_after {
            *self.dependent_jobs.entry(job.clone()).or_default() += 1;
        }
        let mut added_bytes = JOB_BYTES as i64;
        let original = if let Some((original, job_count)) = self.team_definitions.get_mut(&key) {
            *job_count += 1;
            original.clone()
        } else {
            added_bytes += small_bytes;
            let mut original = self.add_pipeline_reference(&team, spec);
            if large_bytes > 0 {
                let (shared_spec, team_count) =
                    self.large_definitions.entry(summary.hash).or_insert((original, 0));
                *team_count += 1;
                original = shared_spec.clone();
                self.large_summaries.insert(get_address(&original), summary);
                let total_bytes = if *team_count == 1 { large_bytes } else { 0 };
                self.usage.add_large_bytes(&team, large_bytes, total_bytes);
            }
            self.team_definitions.insert(key, (original.clone(), 1));
            original
        };
        add_bytes(&mut self.usage.all, &team, added_bytes, added_bytes);
        (!Arc::ptr_eq(&original, spec) && original == *spec).then_some(original)
    }

    /// Returns `spec`, or an equal spec that shares the pipeline of an earlier definition of `team`.
    fn add_pipeline_reference(&mut self, team: &Team, spec: &Arc<JobSpec>) -> Arc<JobSpec> {
        let Some(pipeline) = get_separate_pipeline(spec) else { return spec.clone() };
        let key = self.hasher.hash_one((team.as_str(), pipeline));
        let Some((original, reference_count)) = self.team_pipelines.get_mut(&key) else {
            self.team_pipelines.insert(key, (pipeline.clone(), 1));
            self.count_pipeline_bytes(team, pipeline, 1);
            return spec.clone();
        };
        *reference_count += 1;
        match Arc::ptr_eq(original, pipeline) || original != pipeline {
            true => spec.clone(),
            false => Arc::new(JobSpec { pipeline: Some(original.clone()), ..(**spec).clone() }),
        }
    }

    fn remove_pipeline_reference(&mut self, team: &Team, spec: &JobSpec) {
        let Some(pipeline) = get_separate_pipeline(spec) else { return };
        let key = self.hasher.hash_one((team.as_str(), pipeline));
        if decrement_count(&mut self.team_pipelines, key).is_some() {
            self.count_pipeline_bytes(team, pipeline, -1);
        }
    }

    /// `sign` is 1 to charge the memory of `pipeline` to `team`, and -1 to release it.
    fn count_pipeline_bytes(&mut self, team: &Team, pipeline: &Pipeline, sign: i64) {
        let (small_bytes, large_bytes) = split_bytes(estimate_pipeline_bytes(pipeline) as u64);
        add_bytes(&mut self.usage.all, team, sign * small_bytes, sign * small_bytes);
        self.usage.add_large_bytes(team, sign * large_bytes, sign * large_bytes);
    }

    /// Records that `job` no longer uses `spec`.
    pub fn remove_reference(&mut self, job: &JobName, spec: &Arc<JobSpec>) {
        let (summary, team) = (self.summarize_definition(spec), Team::from_job(job));
        let (small_bytes, large_bytes) = split_bytes(summary.spec_bytes);
        let key = self.hasher.hash_one((job.get_team(), summary.hash));
        if summary.has_after
            && let Some(count @ 2..) = self.dependent_jobs.remove(job)
        {
            self.dependent_jobs.insert(job.clone(), count - 1);
        }
        let mut removed_bytes = JOB_BYTES as i64;
        if decrement_count(&mut self.team_definitions, key).is_some() {
            removed_bytes += small_bytes;
            self.remove_pipeline_reference(&team, spec);
            if large_bytes > 0 {
                let unused_spec = decrement_count(&mut self.large_definitions, summary.hash);
                let total_bytes = if unused_spec.is_some() { large_bytes } else { 0 };
                self.usage.add_large_bytes(&team, -large_bytes, -total_bytes);
                unused_spec.and_then(|spec| self.large_summaries.remove(&get_address(&spec)));
            }
        }
        add_bytes(&mut self.usage.all, &team, -removed_bytes, -removed_bytes);
    }
}

/// Addresses and hashes differ between replicas, so they are not compared.
impl PartialEq for DefinitionIndex {
    fn eq(&self, other: &Self) -> bool {
        self.usage == other.usage && self.dependent_jobs == other.dependent_jobs
    }
}

impl fmt::Debug for DefinitionIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.usage.fmt(f)
    }
}
