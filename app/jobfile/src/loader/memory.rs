//! Estimates the memory of loaded definitions, which aliases and `defaults` can make far larger than their files.

use stagger_model::definition_memory::{
    STRING_BYTES, estimate_map_overhead, estimate_task_overhead,
};
use stagger_model::{PoolSpec, format};

pub(super) use stagger_model::definition_memory::estimate_job_bytes;

use crate::diagnostics::Diagnostic;
use crate::keys::drafts::TaskDraft;
use crate::keys::pool::PoolDefinition;
use crate::yaml::{MapEntry, YamlNode, YamlValue};

/// An apply that changes every job needs this much besides the old definitions, and a server must stay within 2 GiB.
const BASE_LIMIT_BYTES: usize = 512 * 1024 * 1024;
/// Each job raises the limit by this amount, so that `MAX_CREDITED_JOBS` distinct jobs with one short command fit in 2 GiB.
const LIMIT_BYTES_PER_JOB: usize = 448;
const MAX_CREDITED_JOBS: usize = 1_000_000;
/// Stops the expansion of one job before it is complete. A job within the limit on its encoded size needs about half of this.
pub(super) const MAX_JOB_MEMORY_BYTES: usize = 128 * 1024 * 1024;

/// Returns the memory limit of files that define `job_count` jobs.
pub(super) fn compute_memory_limit(job_count: usize) -> usize {
    BASE_LIMIT_BYTES + LIMIT_BYTES_PER_JOB * job_count.min(MAX_CREDITED_JOBS)
}

pub(super) fn estimate_task_draft_bytes(draft: &TaskDraft) -> usize {
    let need_bytes: usize = draft.needs.iter().map(|(name, _)| 2 * STRING_BYTES + name.len()).sum();
    let condition_texts = draft
        .conditions
        .iter()
        .flat_map(|((source, key), condition)| [source, key].into_iter().chain(&condition.values));
    let condition_bytes: usize = condition_texts.map(|text| 2 * STRING_BYTES + text.len()).sum();
    format::get_encoded_size(&draft.spec)
        + estimate_task_overhead(&draft.spec)
        + need_bytes
        + condition_bytes
}

pub(super) fn estimate_pool_bytes(spec: &PoolSpec) -> usize {
    format::get_encoded_size(spec)
        + size_of::<PoolDefinition>()
        + 2 * STRING_BYTES
        + estimate_map_overhead(spec.team_weights.len())
}

/// Rejects `entries`, the keys of a job or of `defaults`, if copying their values would exceed the limit for one job.
pub(super) fn validate_expanded_size(entries: &[MapEntry]) -> Result<(), Diagnostic> {
    // The alias expansion limit of the file bounds the time of this traversal.
    fn sum_entry_bytes(entry: &MapEntry) -> usize {
        STRING_BYTES + entry.key.len() + sum_node_bytes(&entry.node)
    }
    fn sum_node_bytes(node: &YamlNode) -> usize {
        STRING_BYTES
            + match &node.value {
                YamlValue::Null => 0,
                YamlValue::Text(text) => text.len(),
                YamlValue::List(nodes) => nodes.iter().map(sum_node_bytes).sum(),
                YamlValue::Map(entries) => entries.iter().map(sum_entry_bytes).sum(),
            }
    }
    let mut expanded_bytes = 0;
    entries.iter().try_for_each(|entry| {
        expanded_bytes += sum_entry_bytes(entry);
        (expanded_bytes <= MAX_JOB_MEMORY_BYTES)
            .ok_or_else(|| diagnose_oversized_job(entry, expanded_bytes))
    })
}

/// `entry` is the key at which the job has reached `memory_bytes`.
pub(super) fn diagnose_oversized_job(entry: &MapEntry, memory_bytes: usize) -> Diagnostic {
    entry.position.to_diagnostic(format!(
        "the keys up to `{}` need {memory_bytes} bytes of memory including aliases and `defaults`, which exceeds the limit of {MAX_JOB_MEMORY_BYTES} bytes for one job: split the job",
        entry.key
    ))
}
