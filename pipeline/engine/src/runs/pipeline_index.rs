//! Counts the open runs of each large pipeline. A run retains its pipeline after an `apply` has replaced the definition, and
//! the limit on definitions then no longer covers that memory.
//!
//! Pipelines are identified by value, so the counts are equal on all replicas and after decoding a snapshot.

use std::fmt;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use imbl::OrdMap;
use stagger_model::definition_memory::estimate_pipeline_overhead;
use stagger_model::{Pipeline, Team, format};

/// A pipeline is large if it exceeds this size for each task, which fits a short command and a few variables.
/// The charge of a run's tasks bounds the memory of a smaller pipeline.
const UNCHARGED_BYTES_PER_TASK: usize = 1_280;

#[derive(Clone)]
struct SharedPipeline {
    pipeline: Arc<Pipeline>,
    run_count: u32,
    excess_bytes: u64,
}

#[derive(Clone, Default)]
pub(super) struct PipelineIndex {
    by_hash: OrdMap<(Team, u64), SharedPipeline>,
    /// Keyed by the addresses in `by_hash`, so that a large pipeline is not read again for each of its runs.
    hashes_by_address: OrdMap<(Team, usize), u64>,
}

fn get_address_key(team: &Team, pipeline: &Arc<Pipeline>) -> (Team, usize) {
    (team.clone(), Arc::as_ptr(pipeline).addr())
}

impl PipelineIndex {
    /// Records a run of `pipeline`, and replaces `pipeline` with an equal one that another run has. Returns the bytes to charge.
    pub fn add_run(&mut self, team: &Team, pipeline: &mut Arc<Pipeline>) -> u64 {
        let hash = match self.hashes_by_address.get(&get_address_key(team, pipeline)) {
            Some(&hash) => hash,
            None => {
                let excess_bytes = (format::get_encoded_size(&**pipeline)
                    + estimate_pipeline_overhead(pipeline))
                .saturating_sub(pipeline.tasks.len() * UNCHARGED_BYTES_PER_TASK)
                    as u64;
                if excess_bytes == 0 {
                    return 0;
                }
                let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&*pipeline);
                let shared = self.by_hash.entry((team.clone(), hash)).or_insert_with(|| {
                    SharedPipeline { pipeline: pipeline.clone(), run_count: 0, excess_bytes }
                });
                // After a hash collision, the run retains its own pipeline without a charge.
                if shared.pipeline != *pipeline {
                    return 0;
                }
                *pipeline = shared.pipeline.clone();
                self.hashes_by_address.insert(get_address_key(team, pipeline), hash);
                hash
            }
        };
        let Some(shared) = self.by_hash.get_mut(&(team.clone(), hash)) else { return 0 };
        shared.run_count += 1;
        if shared.run_count == 1 { shared.excess_bytes } else { 0 }
    }

    /// Records that a run of `pipeline` has closed. Returns the bytes to release.
    pub fn remove_run(&mut self, team: &Team, pipeline: &Arc<Pipeline>) -> u64 {
        let address_key = get_address_key(team, pipeline);
        let Some(&hash) = self.hashes_by_address.get(&address_key) else { return 0 };
        let key = (team.clone(), hash);
        let Some(shared) = self.by_hash.get_mut(&key) else { return 0 };
        shared.run_count -= 1;
        if shared.run_count > 0 {
            return 0;
        }
        self.hashes_by_address.remove(&address_key);
        self.by_hash.remove(&key).map_or(0, |shared| shared.excess_bytes)
    }

    fn list_run_counts(&self) -> impl Iterator<Item = (&(Team, u64), u32)> {
        self.by_hash.iter().map(|(key, shared)| (key, shared.run_count))
    }
}

/// Ignores addresses, which differ between replicas.
impl PartialEq for PipelineIndex {
    fn eq(&self, other: &Self) -> bool {
        self.list_run_counts().eq(other.list_run_counts())
    }
}

impl fmt::Debug for PipelineIndex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.list_run_counts()).finish()
    }
}
