//! Estimates the memory of definitions: the encoded size, which includes every string, plus the overhead of structs, maps and
//! allocations.
//!
//! The sizes are constants instead of `size_of` expressions, because every replica must accept the same edits.

use crate::{ItemSource, JobSpec, Metadata, Pipeline, TaskCommand, TaskItems, TaskSpec};

/// A reference count, or the rounding of an allocation.
const ALLOCATION_BYTES: usize = 16;
/// A string's pointer and length, and the rounding of its allocation.
pub const STRING_BYTES: usize = 32;
/// A `BTreeMap` node holds up to 11 pairs of strings, and about 6 once the map has several nodes.
const MAP_NODE_BYTES: usize = 640;
const JOB_SPEC_BYTES: usize = 160;
const PIPELINE_BYTES: usize = 64;
/// A `TaskSpec` and its `ProcessSpec`.
const TASK_SPEC_BYTES: usize = 464;
const KUBERNETES_SPEC_BYTES: usize = 176;
const DEPENDENCY_BYTES: usize = 48;
/// A `Metadata`, a `TaskAttributes` or a `ParamSpec`, with its reference counts.
const METADATA_BYTES: usize = 96;
const BRANCHING_SPEC_BYTES: usize = 64;
const CONDITION_BYTES: usize = 40;

pub fn estimate_map_overhead(entry_count: usize) -> usize {
    let node_count = if entry_count <= 11 { entry_count.min(1) } else { entry_count.div_ceil(6) };
    node_count * MAP_NODE_BYTES + entry_count * 2 * ALLOCATION_BYTES
}

fn estimate_metadata_overhead(metadata: &Metadata) -> usize {
    METADATA_BYTES + metadata.iter_texts().count() * STRING_BYTES
}

pub fn estimate_task_overhead(task: &TaskSpec) -> usize {
    let process = &*task.process;
    let count_arguments = |command: &TaskCommand| match command {
        TaskCommand::Script(_) => 0,
        TaskCommand::Argv(arguments) => arguments.len(),
    };
    let item_count = match &task.for_each {
        Some(ItemSource::Fixed(TaskItems::List(items))) => items.len(),
        _ => 0,
    };
    let string_count = item_count
        + count_arguments(&process.run)
        + process.check_done.as_ref().map_or(0, count_arguments);
    let map_lengths = [process.env.len(), process.secrets.len(), process.worker.len()];
    let executor_bytes = process.executor.as_kubernetes().map_or(0, |spec| {
        let map_lengths = [spec.requests.len(), spec.limits.len(), spec.secret_keys.len()];
        KUBERNETES_SPEC_BYTES
            + spec.secrets.len() * STRING_BYTES
            + map_lengths.map(estimate_map_overhead).iter().sum::<usize>()
    });
    let branching_bytes = task.branching.as_ref().map_or(0, |spec| {
        let value_count: usize = spec.conditions.iter().map(|each| each.get_values().len()).sum();
        BRANCHING_SPEC_BYTES
            + spec.conditions.len() * (CONDITION_BYTES + 2 * ALLOCATION_BYTES)
            + value_count * STRING_BYTES
            + spec.skip_exit_codes.len() * 4
    });
    TASK_SPEC_BYTES
        + 4 * ALLOCATION_BYTES
        + string_count * STRING_BYTES
        + task.after.len() * (DEPENDENCY_BYTES + 2 * ALLOCATION_BYTES)
        + map_lengths.map(estimate_map_overhead).iter().sum::<usize>()
        + task.attributes.as_ref().map_or(0, |each| estimate_metadata_overhead(&each.metadata))
        + executor_bytes
        + branching_bytes
}

pub fn estimate_pipeline_overhead(pipeline: &Pipeline) -> usize {
    let param_specs = pipeline.list_param_specs().iter();
    PIPELINE_BYTES
        + ALLOCATION_BYTES
        + param_specs.map(|spec| METADATA_BYTES + spec.choices.len() * STRING_BYTES).sum::<usize>()
        + estimate_map_overhead(pipeline.params.len())
        + pipeline.tasks.iter().map(estimate_task_overhead).sum::<usize>()
}

/// Returns the part of [`estimate_job_bytes`] that a job saves by sharing `pipeline`.
pub fn estimate_pipeline_bytes(pipeline: &Pipeline) -> usize {
    crate::format::get_encoded_size(pipeline) + estimate_pipeline_overhead(pipeline)
}

/// `encoded_bytes` is the encoded size of `spec`.
pub fn estimate_job_bytes(spec: &JobSpec, encoded_bytes: usize) -> usize {
    let pipeline_bytes = spec.pipeline.as_deref().map_or(0, estimate_pipeline_overhead);
    let string_count = spec.timing.schedules.len() + 2 * spec.notify.len();
    let metadata_bytes = spec.metadata.as_deref().map_or(0, estimate_metadata_overhead);
    encoded_bytes
        + metadata_bytes
        + JOB_SPEC_BYTES
        + ALLOCATION_BYTES
        + string_count * STRING_BYTES
        + pipeline_bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::KubernetesSpec;
    use crate::{ProcessSpec, RunDependency};

    #[test]
    fn estimates_struct_sizes_within_quarter() {
        for (estimated_bytes, actual_bytes) in [
            (JOB_SPEC_BYTES, size_of::<JobSpec>()),
            (PIPELINE_BYTES, size_of::<Pipeline>()),
            (TASK_SPEC_BYTES, size_of::<TaskSpec>() + size_of::<ProcessSpec>()),
            (KUBERNETES_SPEC_BYTES, size_of::<KubernetesSpec>()),
            (DEPENDENCY_BYTES, size_of::<RunDependency>()),
            (BRANCHING_SPEC_BYTES, size_of::<crate::BranchingSpec>()),
            (CONDITION_BYTES, size_of::<crate::ValueCondition>()),
        ] {
            assert!(
                estimated_bytes.abs_diff(actual_bytes) <= actual_bytes / 4,
                "estimated {estimated_bytes} bytes for a struct of {actual_bytes} bytes"
            );
        }
    }
}
