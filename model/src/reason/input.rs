use minicbor::{Decode, Encode};

use crate::{TaskName, build_variable_name};

/// The reason that a task's inputs end or delay it without an attempt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Encode, Decode)]
pub enum InputReason {
    #[error("no items: task {task} wrote no value with key `{key}`")]
    #[n(0)]
    NoItems {
        #[n(0)]
        task: TaskName,
        #[n(1)]
        key: Box<str>,
    },
    #[error("the outputs of task {task} exceed the limit of {} KiB: got {byte_count} bytes; write less data to STAGGER_OUTPUT, or set `inputs: none` on a task that reads no output", max_bytes >> 10)]
    #[n(1)]
    OutputsTooLarge {
        #[n(0)]
        task: TaskName,
        #[n(1)]
        byte_count: usize,
        #[n(2)]
        max_bytes: usize,
    },
    #[error("the run's parameters and the outputs of the tasks in `needs` exceed the limit of {} KiB: got {byte_count} bytes for task {task}; shorten the parameters or the outputs", max_bytes >> 10)]
    #[n(2)]
    InputsTooLarge {
        #[n(0)]
        task: TaskName,
        #[n(1)]
        byte_count: usize,
        #[n(2)]
        max_bytes: usize,
    },
    #[error("output key `{other_key}` of task {other_task} and output key `{key}` of task {task} both map to the environment variable {}: rename one of the keys", build_variable_name(&["OUTPUT", task.as_str(), key]))]
    #[n(3)]
    KeyCollision {
        #[n(0)]
        task: TaskName,
        #[n(1)]
        key: Box<str>,
        #[n(2)]
        other_task: TaskName,
        #[n(3)]
        other_key: Box<str>,
    },
    #[error(
        "the outputs of the tasks in `needs` exceed the team's share of the memory for open runs: rerun the task when fewer runs are open, or write less data to STAGGER_OUTPUT"
    )]
    #[n(4)]
    MemoryLimit,
    #[error("loading the items from the large output of task {task}")]
    #[n(5)]
    LoadingItems {
        #[n(0)]
        task: TaskName,
    },
    #[error("cannot read the items in the output of task {task}: {cause}")]
    #[n(6)]
    ItemsUnavailable {
        #[n(0)]
        task: TaskName,
        #[n(1)]
        cause: Box<str>,
    },
    #[error(
        "`if` cannot compare key `{key}` of task {task}, because only a blob has its values: write a short value for the condition under another key"
    )]
    #[n(7)]
    ConditionValueTooLarge {
        #[n(0)]
        task: TaskName,
        #[n(1)]
        key: Box<str>,
    },
    #[error("a task whose output it reads was rerun after this task had started: rerun this task")]
    #[n(8)]
    InputsReplaced,
}
