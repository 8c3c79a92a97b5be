//! Determines which environment variables a task has.

use stagger_model::{Pipeline, ProcessSpec, TASK_VARIABLES, TaskSpec, build_variable_name};

/// Returns whether the job file sets `name` for the task.
pub(in crate::loader) fn is_declared_variable(name: &str, process: &ProcessSpec) -> bool {
    process.env.contains_key(name)
        || process.secrets.contains_key(name)
        || process.executor.as_kubernetes().is_some_and(|spec| spec.secret_keys.contains_key(name))
}

/// Returns whether the job file or Stagger sets `name` in any run of `task`.
pub(super) fn is_task_variable(name: &str, pipeline: &Pipeline, task: &TaskSpec) -> bool {
    let is_output = |need: u32| {
        let upstream_task = pipeline.tasks[need as usize].name.as_str();
        name.starts_with(&build_variable_name(&["OUTPUT", upstream_task, ""]))
    };
    TASK_VARIABLES.contains(&name)
        || name == build_variable_name(&["MESSAGE"])
        || is_declared_variable(name, &task.process)
        || pipeline.params.keys().any(|param| name == build_variable_name(&["PARAM", param]))
        || task.iter_input_tasks().any(is_output)
}
