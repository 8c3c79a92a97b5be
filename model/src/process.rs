//! The part of a task definition that a worker needs to execute it.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use minicbor::{Decode, Encode};
use serde::{Deserialize, Serialize};

use crate::executor::ExecutorSpec;

/// The environment variables that Stagger sets for tasks. The `env` key may not set them.
pub const TASK_VARIABLES: [&str; 13] = [
    "STAGGER_JOB",
    "STAGGER_LAUNCH",
    "STAGGER_TASK",
    "STAGGER_ITEM",
    "STAGGER_ATTEMPT",
    "STAGGER_SCHEDULED_AT",
    "STAGGER_INTERVAL_START",
    "STAGGER_INTERVAL_END",
    "STAGGER_DATE",
    "STAGGER_OUTPUT",
    "STAGGER_INPUTS_FILE",
    crate::run_directory::TEMPORARY_DIRECTORY_VARIABLE,
    crate::run_directory::RUN_DIRECTORY_VARIABLE,
];

/// The prefix of every environment variable that Stagger sets.
pub const VARIABLE_PREFIX: &str = "STAGGER_";

/// Builds the name of the environment variable that passes a parameter or an output to a task.
pub fn build_variable_name(parts: &[&str]) -> String {
    format!("{VARIABLE_PREFIX}{}", parts.join("_")).replace('-', "_").to_ascii_uppercase()
}

pub type WorkerLabels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct ProcessSpec {
    #[n(0)]
    pub run: TaskCommand,
    #[n(1)]
    pub env: BTreeMap<String, String>,
    /// Environment variables whose values the worker resolves and redacts from the log.
    #[n(2)]
    pub secrets: BTreeMap<String, SecretSource>,
    #[n(3)]
    pub dir: Option<Box<str>>,
    #[n(4)]
    pub shell: Option<Box<str>>,
    #[n(5)]
    pub stdin: Option<Box<str>>,
    #[n(6)]
    pub user: Option<Box<str>>,
    /// The labels that a worker must have to run the task.
    #[n(7)]
    pub worker: WorkerLabels,
    #[n(8)]
    pub timeouts: ProcessTimeouts,
    #[n(9)]
    pub idempotent: bool,
    #[n(10)]
    pub check_done: Option<TaskCommand>,
    #[n(11)]
    pub executor: ExecutorSpec,
}

impl ProcessSpec {
    /// The size limit of a `ProcessSpec`, equal to Linux's limit for one argument. Several such specs fit in one NATS message.
    pub const MAX_BYTES: usize = 128 * 1024;

    pub fn new(run: TaskCommand) -> Self {
        Self {
            run,
            env: BTreeMap::new(),
            secrets: BTreeMap::new(),
            dir: None,
            shell: None,
            stdin: None,
            user: None,
            worker: WorkerLabels::new(),
            timeouts: ProcessTimeouts::default(),
            idempotent: false,
            check_done: None,
            executor: ExecutorSpec::Process,
        }
    }

    /// Returns whether a lost attempt may restart on another worker without operator action.
    pub fn is_restartable(&self) -> bool {
        self.idempotent || self.check_done.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub struct ProcessTimeouts {
    /// The value of the `timeout` key.
    #[n(0)]
    pub attempt: Option<Duration>,
    /// The value of the `background_timeout` key: how long background processes may run after the command exits.
    #[n(1)]
    pub background: Option<Duration>,
}

impl Default for ProcessTimeouts {
    fn default() -> Self {
        Self { attempt: None, background: Some(Duration::from_secs(30)) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub enum SecretSource {
    #[n(0)]
    File(#[n(0)] Box<str>),
    #[n(1)]
    Variable(#[n(0)] Box<str>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Encode, Decode)]
pub enum TaskCommand {
    /// Run by a shell, or by the interpreter in its `#!` line.
    #[n(0)]
    Script(#[n(0)] Box<str>),
    /// Executed without a shell, after `$(VAR)` expansion.
    #[n(1)]
    Argv(#[n(0)] Box<[Box<str>]>),
}

impl TaskCommand {
    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Argv(arguments) if arguments.is_empty())
    }
}

impl fmt::Display for TaskCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Script(script) => f.write_str(script),
            Self::Argv(arguments) => write!(f, "{arguments:?}"),
        }
    }
}
