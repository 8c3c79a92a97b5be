//! The key `same_worker`, and the task keys that conflict with it.

use stagger_model::Pipeline;
use stagger_model::executor::ExecutorSpec;
use stagger_model::run_directory::RUN_DIRECTORY_VARIABLE;

use crate::declaration::DefaultValue::Literal;
use crate::declaration::KeyDeclaration;
use crate::declaration::ValueType::Boolean;

pub(super) const SAME_WORKER_KEY: KeyDeclaration<Pipeline> = KeyDeclaration {
    name: "same_worker",
    value_type: Boolean,
    default: Literal("false"),
    example: "true",
    meaning: "Runs all attempts of a run on one worker, where they share \
        [`$STAGGER_RUN_DIR`](directories.md).",
    parse: |job, entry, _| entry.read_bool().map(|value| job.pipeline.same_worker = value),
    diff: |pipeline, field| field.write_non_default_value(pipeline.same_worker, false),
};

pub(crate) fn find_same_worker_conflict(pipeline: &Pipeline) -> Option<String> {
    let mut tasks = pipeline.tasks.iter().filter(|task| !task.is_join());
    if !pipeline.same_worker {
        // A shell would expand `rm -r $STAGGER_RUN_DIR/*` to `rm -r /*`.
        let task = tasks.find(|task| task.process.requires_variable(RUN_DIRECTORY_VARIABLE))?;
        return Some(format!(
            "task `{}` uses `{RUN_DIRECTORY_VARIABLE}`, which is set only with `same_worker`: set `same_worker: true` on the job",
            task.name
        ));
    }
    let first_task = tasks.clone().next()?;
    tasks.find_map(|task| {
        if task.process.executor != ExecutorSpec::Process {
            return Some(format!(
                "task `{}` runs in a pod, which cannot share the directory of `same_worker`: remove `same_worker`, and mount a volume",
                task.name
            ));
        }
        let has_other_labels = task.process.worker != first_task.process.worker;
        let has_other_user = task.process.user != first_task.process.user;
        let key = has_other_labels.then_some("worker").or(has_other_user.then_some("user"))?;
        Some(format!(
            "tasks `{}` and `{}` differ in `{key}`, which `same_worker` does not allow: set `{key}` on the job",
            first_task.name, task.name
        ))
    })
}
