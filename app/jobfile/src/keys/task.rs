//! The keys of a task, other than those that select an executor.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use stagger_model::expansion::{list_references, sort_variables, substitute_reference};
use stagger_model::interpreter::{find_shebang, split_interpreter};
use stagger_model::{
    BackoffPolicy, ItemSource, ProcessSpec, RunCondition, RunDependency, SecretSource, TaskCommand,
    TaskItems, TaskSpec, UpstreamDependency, WorkerLabels, format_duration, is_valid_key,
};

use super::alerting::ALERTING_KEYS;
use super::branching::BRANCHING_KEYS;
use super::drafts::TaskDraft;
use super::executors::EXECUTORS;
use super::metadata::{TASK_ATTRIBUTE_KEYS, TASK_METADATA_KEYS};
use super::pool::MAX_SLOTS;
use crate::declaration::DefaultValue::*;
use crate::declaration::ValueType::*;
use crate::declaration::{
    FieldDescriptor, FieldWriter, KeyDeclaration, ParseContext, ValueType, read_fields,
};
use crate::diagnostics::Diagnostic;
use crate::yaml::{MapEntry, YamlNode, YamlValue};

pub(crate) const MAX_TASKS: usize = 10_000;
const MAX_AFTER: usize = 100;

/// A diff omits default values, so that adding a task lists only the keys that the task sets.
static DEFAULT_TASK: LazyLock<TaskSpec> = LazyLock::new(|| TaskDraft::default().spec);

const TASK_KEYS: &[KeyDeclaration<TaskSpec>] = &[
    KeyDeclaration {
        name: "run",
        value_type: ValueType::COMMAND,
        default: Unset,
        example: "[python, load.py, $(STAGGER_DATE)]",
        meaning: "The command. Text is a [script](processes.md#scripts) for `shell`, or for the \
            interpreter in its `#!` line. A list is executed without a shell, after \
            [`$(VAR)` is expanded](processes.md#variable-references). A task without a command is \
            a [join](pipelines.md#branches).",
        parse: |task, entry, _| {
            task.has_run = true;
            read_command(entry).map(|run| task.get_process_mut().run = run)
        },
        diff: |task, field| {
            field.write_optional_value(Some(&task.process.run).filter(|run| !run.is_empty()))
        },
    },
    KeyDeclaration {
        name: "needs",
        value_type: OneOrMany(&Scalar("task name")),
        default: Unset,
        example: "extract",
        meaning: "The tasks that must end before this task starts.",
        parse: |task, entry, _| {
            let read_name = |item: &MapEntry| Ok((item.read_text()?.into(), item.node.position));
            entry.read_items(MAX_TASKS, read_name).map(|needs| task.needs = needs)
        },
        diff: |task, field| {
            field.write_list(Vec::from_iter(
                task.needs.iter().map(|&index| field.get_task_name(index)),
            ))
        },
    },
    KeyDeclaration {
        name: "when",
        value_type: Keyword(RunCondition::KEYWORDS),
        default: Literal("success"),
        example: "always",
        meaning: "The [outcome](pipelines.md#graphs) that the tasks in `needs` must have for this \
            task to run.",
        parse: super::branching::parse_when_key,
        diff: |task, field| field.write_non_default_value(task.when, DEFAULT_TASK.when),
    },
    super::lifecycle::SETUP_KEY,
    KeyDeclaration {
        name: "after",
        value_type: OneOrMany(&AnyOf(&[
            Scalar("`JOB`, `JOB/TASK`, `previous`, `previous_task`"),
            Object(&AFTER_FIELDS),
        ])),
        default: Unset,
        example: "{ job: sales.orders }",
        meaning: "The [other jobs](pipelines.md#after-other-jobs) that the task waits for. \
            `previous` waits for the earlier runs of the task's own job, and `previous_task` for \
            [the same task](run-lifecycle.md#the-previous-task) in the previous run.",
        parse: |task, entry, _| {
            task.spec.after = entry.read_items(MAX_AFTER, read_run_dependency)?;
            task.after_position = Some(entry.node.position);
            Ok(())
        },
        diff: |task, field| field.write_list(&task.after),
    },
    KeyDeclaration {
        name: "for_each",
        value_type: OneOrMany(&AnyOf(&[Scalar("count or `TASK.KEY`"), OpaqueObject])),
        default: Unset,
        example: "[eu, us]",
        meaning: "Runs the task once for each [item](pipelines.md#items). The items are those of \
            a list, the integers below a count, or the values that the task `TASK` wrote to \
            its output under `KEY`.",
        parse: |task, entry, _| parse_for_each_key(task, entry),
        diff: write_for_each_key,
    },
    KeyDeclaration {
        name: "pool",
        value_type: Scalar("pool name or `none`"),
        default: Literal("none"),
        example: "warehouse",
        meaning: "The [pool](herd-control.md#pools) whose limits apply to the task.",
        parse: |task, entry, _| {
            task.spec.pool = entry.read_value_unless_disabled(MapEntry::parse_value)?;
            task.pool_position = Some(entry.node.position);
            Ok(())
        },
        diff: |task, field| field.write_optional_value(task.pool.as_ref()),
    },
    KeyDeclaration {
        name: "slots",
        value_type: Count,
        default: Literal("1"),
        example: "2",
        meaning: "The number of pool slots that an attempt uses. In a task without a `pool`, it \
            is the number of worker slots.",
        parse: |task, entry, _| {
            entry.read_integer(1..=MAX_SLOTS).map(|slots| task.spec.slots = slots)
        },
        diff: |task, field| field.write_non_default_value(task.slots, DEFAULT_TASK.slots),
    },
    KeyDeclaration {
        name: "worker",
        value_type: AnyOf(&[Map(&ValueType::TEXT), OneOrMany(&Scalar("`KEY=VALUE`"))]),
        default: Described("any worker"),
        example: "{ host: db1 }",
        meaning: "The labels that a worker must have to run the task.",
        parse: |task, entry, _| {
            read_labels(entry).map(|labels| task.get_process_mut().worker = labels)
        },
        diff: |task, field| field.write_entries(&task.process.worker),
    },
    KeyDeclaration {
        name: "retries",
        value_type: Count,
        default: Literal("0"),
        example: "3",
        meaning: "The maximum number of [retries](herd-control.md#retries) after a known failure.",
        parse: |task, entry, _| {
            entry.read_integer(0..=u32::MAX).map(|retries| task.spec.retries = retries)
        },
        diff: |task, field| field.write_non_default_value(task.retries, DEFAULT_TASK.retries),
    },
    KeyDeclaration {
        name: "backoff",
        value_type: AnyOf(&[Duration, Object(&BACKOFF_FIELDS)]),
        default: Literal("{ base: 10s, max: 10m, min: 0s }"),
        example: "{ max: 1h }",
        meaning: "The random delay before a [retry](herd-control.md#retries). A duration sets \
            `base`.",
        parse: |task, entry, _| read_backoff(entry).map(|backoff| task.spec.backoff = backoff),
        diff: |task, field| {
            let BackoffPolicy { base, max, min } = task.backoff;
            if task.backoff != DEFAULT_TASK.backoff {
                field.write_list([base, max, min].map(format_duration));
            }
        },
    },
    KeyDeclaration {
        name: "poll",
        value_type: Duration,
        default: Literal("none"),
        example: "5m",
        meaning: "Makes the task a [sensor](pipelines.md#sensors): after exit code 75, the \
            command runs again after this interval.",
        parse: |task, entry, _| {
            entry
                .read_value_unless_disabled(MapEntry::read_duration)
                .map(|poll| task.spec.poll = poll)
        },
        diff: |task, field| field.write_optional_value(task.poll.map(format_duration)),
    },
    KeyDeclaration {
        name: "idempotent",
        value_type: Boolean,
        default: Literal("false"),
        example: "true",
        meaning: "Whether the task may run again if its [outcome is \
            lost](guarantees.md#lost-outcomes).",
        parse: |task, entry, _| {
            entry.read_bool().map(|idempotent| task.get_process_mut().idempotent = idempotent)
        },
        diff: |task, field| field.write_non_default_value(task.process.idempotent, false),
    },
    KeyDeclaration {
        name: "check_done",
        value_type: ValueType::COMMAND,
        default: Unset,
        example: "test -e /out/DONE",
        meaning: "A command that determines whether an attempt with a lost outcome completed its \
            work. It exits with 0 if the attempt did, and with 1 if it did not.",
        parse: |task, entry, _| {
            read_command(entry).map(|command| task.get_process_mut().check_done = Some(command))
        },
        diff: |task, field| field.write_optional_value(task.process.check_done.as_ref()),
    },
    KeyDeclaration {
        name: "expected",
        value_type: Duration,
        default: Unset,
        example: "20m",
        meaning: "The duration that the [forecast](forecast.md) assumes until history provides \
            one.",
        parse: |task, entry, _| {
            entry.read_duration().map(|duration| task.spec.expected_duration = Some(duration))
        },
        diff: |task, field| field.write_optional_value(task.expected_duration.map(format_duration)),
    },
    KeyDeclaration {
        name: "timeout",
        value_type: Duration,
        default: Literal("none"),
        example: "1h30m",
        meaning: "The time limit of an attempt. When it expires, every process gets [SIGTERM, and \
            SIGKILL 10 s later](processes.md#stopping).",
        parse: |task, entry, _| {
            let timeout = entry.read_value_unless_disabled(MapEntry::read_duration);
            timeout.map(|timeout| task.get_process_mut().timeouts.attempt = timeout)
        },
        diff: |task, field| {
            field.write_optional_value(task.process.timeouts.attempt.map(format_duration))
        },
    },
    KeyDeclaration {
        name: "background_timeout",
        value_type: Duration,
        default: Literal("30s"),
        example: "5m",
        meaning: "How long [background processes](processes.md#background-processes) may run \
            after the command exits. `none` removes the limit.",
        parse: |task, entry, _| parse_background_timeout(task, entry),
        diff: |task, field| {
            let timeout = task.process.timeouts.background;
            if timeout != DEFAULT_TASK.process.timeouts.background {
                field.write_value(timeout.map_or_else(|| "none".into(), format_duration));
            }
        },
    },
    KeyDeclaration {
        name: "env",
        value_type: Map(&ValueType::TEXT),
        default: Unset,
        example: "{ REGION: eu }",
        meaning: "Environment variables. They are added to those of `defaults`, of the job and of \
            the worker. [`$(VAR)` is expanded](processes.md#variable-references) in a value.",
        parse: |task, entry, context| parse_env_key(task, entry, context.diagnostics),
        diff: |task, field| field.redact_value().write_entries(&task.process.env),
    },
    KeyDeclaration {
        name: "secrets",
        value_type: AnyOf(&[Map(&Object(&SECRET_FIELDS)), OneOrMany(&Scalar("variable name"))]),
        default: Unset,
        example: "{ DB_PASSWORD: { file: /run/secrets/db } }",
        meaning: "Environment variables whose secret values the worker reads. A map gives each \
            variable a source, which has either `file` or `env`. A list names variables of \
            the worker's own environment.",
        parse: |task, entry, context| {
            read_secrets(entry, context.diagnostics)
                .map(|secrets| task.get_process_mut().secrets.extend(secrets))
        },
        diff: |task, field| {
            let secrets = task.process.secrets.iter();
            field.write_entries(secrets.map(|(name, source)| (name, format_secret_source(source))))
        },
    },
    KeyDeclaration {
        name: "dir",
        value_type: Scalar("path"),
        default: Described("the worker's directory"),
        example: "/srv/etl",
        meaning: "The working directory. A relative path starts at the worker's directory, which \
            under `stagger up PATH` is the directory of `PATH`. `~` is the user's home \
            directory, and [`$(VAR)` is expanded](processes.md#variable-references).",
        parse: |task, entry, _| {
            entry.read_non_blank_text().map(|dir| task.get_process_mut().dir = Some(dir))
        },
        diff: |task, field| field.write_optional_value(task.process.dir.as_ref()),
    },
    KeyDeclaration {
        name: "shell",
        value_type: Scalar("program and flags"),
        default: Described("`/bin/sh`"),
        example: "bash -o pipefail",
        meaning: "The program that runs a [script](processes.md#scripts) without a `#!` line.",
        parse: |task, entry, _| {
            let shell = entry.read_non_blank_text()?;
            let words = split_interpreter(&shell).or_else(|reason| entry.reject_value(reason))?;
            if words.last().is_some_and(|flag| flag == "-c") {
                return entry.reject_value("it ends with `-c`, which Stagger appends: remove `-c`");
            }
            task.get_process_mut().shell = Some(shell);
            Ok(())
        },
        diff: |task, field| field.write_optional_value(task.process.shell.as_ref()),
    },
    KeyDeclaration {
        name: "stdin",
        value_type: ValueType::TEXT,
        default: Described("empty"),
        example: "SELECT 1",
        meaning: "The standard input of the command.",
        parse: |task, entry, _| {
            entry.read_text().map(|text| task.get_process_mut().stdin = Some(text.into()))
        },
        diff: |task, field| field.redact_value().write_optional_value(task.process.stdin.as_ref()),
    },
    KeyDeclaration {
        name: "user",
        value_type: Scalar("user name or uid"),
        default: Described("the worker's user"),
        example: "etl",
        meaning: "The user that runs the command. Only a worker that runs as root can switch \
            users.",
        parse: |task, entry, _| {
            entry.read_non_blank_text().map(|user| task.get_process_mut().user = Some(user))
        },
        diff: |task, field| field.write_optional_value(task.process.user.as_ref()),
    },
];

const AFTER_FIELDS: [FieldDescriptor; 3] = [
    FieldDescriptor {
        name: "job",
        value_type: Scalar("`JOB` or `JOB/TASK`"),
        default: Required,
        example: "sales.orders/load",
        meaning: "The upstream job, or one of its tasks.",
    },
    FieldDescriptor {
        name: "latest",
        value_type: Boolean,
        default: Literal("false"),
        example: "true",
        meaning: "Waits only for the upstream job's latest scheduled time, instead of all its \
            times in this run's interval.",
    },
    FieldDescriptor {
        name: "timeout",
        value_type: Duration,
        default: Literal("none"),
        example: "6h",
        meaning: "The [longest wait](run-lifecycle.md#upstream-timeout) for the upstream job, \
            after which the task fails.",
    },
];

const BACKOFF_FIELDS: [FieldDescriptor; 3] = [
    FieldDescriptor {
        name: "base",
        value_type: Duration,
        default: Literal("10s"),
        example: "1m",
        meaning: "The maximum delay before the first retry, which doubles with each failure.",
    },
    FieldDescriptor {
        name: "max",
        value_type: Duration,
        default: Described("the greatest of `10m`, `base` and `min`"),
        example: "2h",
        meaning: "The maximum delay before any retry.",
    },
    FieldDescriptor {
        name: "min",
        value_type: Duration,
        default: Literal("0s"),
        example: "5s",
        meaning: "The minimum delay before any retry.",
    },
];

const SECRET_FIELDS: [FieldDescriptor; 2] = [
    FieldDescriptor {
        name: "file",
        value_type: Scalar("path"),
        default: Unset,
        example: "/run/secrets/db",
        meaning: "The file on the worker that contains the value.",
    },
    FieldDescriptor {
        name: "env",
        value_type: Scalar("variable name"),
        default: Unset,
        example: "DB_PASSWORD",
        meaning: "The environment variable of the worker that contains the value.",
    },
];

/// Iterates over all keys that a task accepts.
pub(crate) fn iter_task_keys() -> impl Iterator<Item = &'static KeyDeclaration<TaskSpec>> {
    TASK_KEYS
        .iter()
        .chain(BRANCHING_KEYS)
        .chain(super::inputs::INPUT_KEYS)
        .chain(TASK_METADATA_KEYS)
        .chain(TASK_ATTRIBUTE_KEYS)
        .chain(ALERTING_KEYS)
        .chain(EXECUTORS.iter().map(|executor| &executor.key))
}

pub(super) fn find_task_key(name: &str) -> Option<&'static KeyDeclaration<TaskSpec>> {
    iter_task_keys().find(|key| key.name == name)
}

pub(crate) fn parse_task_entries(
    task: &mut TaskDraft,
    entries: &[MapEntry],
    context: &mut ParseContext,
) {
    for entry in entries {
        let result =
            match find_task_key(&entry.key) {
                Some(key) => (key.parse)(task, entry, context),
                None => Err(entry
                    .diagnose_unknown_key(&Vec::from_iter(iter_task_keys().map(|key| key.name)))),
            };
        result.unwrap_or_else(|diagnostic| context.diagnostics.push(diagnostic));
    }
}

fn read_command(entry: &MapEntry) -> Result<TaskCommand, Diagnostic> {
    let command = entry.read_program()?;
    let TaskCommand::Script(script) = &command else { return Ok(command) };
    match find_shebang(script) {
        Some(shebang) => {
            drop(split_interpreter(shebang).or_else(|reason| entry.reject_value(reason))?)
        }
        None if script.trim_start().starts_with("#!/") => {
            return entry.reject_value("the script is only a `#!` line, which runs nothing: write the commands on the following lines, in a YAML `|` block");
        }
        None => {}
    }
    if script.lines().map(str::trim).all(|line| line.is_empty() || line.starts_with('#')) {
        return entry.reject_value("every line of the script is a comment, so it runs nothing: write the commands on separate lines, in a YAML `|` block, because `>` joins lines");
    }
    Ok(command)
}

fn parse_env_key(
    task: &mut TaskDraft,
    entry: &MapEntry,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<(), Diagnostic> {
    let variables =
        entry.read_variables(diagnostics, |value| value.read_text().map(String::from))?;
    let has_references = variables.values().any(|text| text.contains("$("));
    let env = &mut task.get_process_mut().env;
    let mut substituted_bytes = 0;
    for (name, mut text) in variables {
        // A variable's reference to itself means the value that it overrides.
        if let Some(inherited_text) = env.get(&name).filter(|_| has_references) {
            let reference_count =
                list_references(&text).filter(|&reference| reference == name).count();
            substituted_bytes += reference_count * inherited_text.len();
            if substituted_bytes > ProcessSpec::MAX_BYTES {
                return entry.reject_value(format!(
                    "the inherited values that it refers to total at least {substituted_bytes} bytes, which exceeds {} KiB; move data to a file on the worker",
                    ProcessSpec::MAX_BYTES >> 10
                ));
            }
            text = substitute_reference(&text, &name, inherited_text);
        }
        env.insert(name, text);
    }
    if has_references {
        sort_variables(env).or_else(|reason| entry.reject_value(reason))?;
    }
    Ok(())
}

fn parse_for_each_key(task: &mut TaskDraft, entry: &MapEntry) -> Result<(), Diagnostic> {
    task.for_each_source = None;
    let items = match &entry.node.value {
        YamlValue::List(_) => {
            let mut seen_items = HashSet::new();
            let read_item = |node| match super::inputs::read_item(&entry.with_node(node))? {
                text if seen_items.insert(text.clone()) => Ok(text),
                text => Err(node.position.to_diagnostic(format!(
                    "duplicate item `{text}` in `for_each`: remove the duplicate"
                ))),
            };
            TaskItems::List(
                entry
                    .read_list(TaskItems::MAX_COUNT as usize)?
                    .iter()
                    .map(read_item)
                    .collect::<Result<_, _>>()?,
            )
        }
        _ => match entry.read_text()?.split_once('.') {
            Some((task_name, key)) if is_valid_key(key) => {
                task.for_each_source = Some((task_name.into(), key.into(), entry.node.position));
                return Ok(());
            }
            _ => TaskItems::Count(entry.read_integer(0..=TaskItems::MAX_COUNT).map_err(
                |diagnostic| {
                    diagnostic.position.to_diagnostic(format!(
                        "{}, a list, or TASK.KEY for the output values of a task",
                        diagnostic.message
                    ))
                },
            )?),
        },
    };
    task.spec.for_each = Some(ItemSource::Fixed(items));
    Ok(())
}

fn write_for_each_key(task: &TaskSpec, field: &mut FieldWriter) {
    match &task.for_each {
        None => {}
        Some(ItemSource::Fixed(TaskItems::Count(count))) => field.write_value(count),
        Some(ItemSource::Fixed(TaskItems::List(items))) => field.write_value(format!("{items:?}")),
        Some(ItemSource::Output { task, key }) => {
            field.write_value(format!("{}.{key}", field.get_task_name(*task)))
        }
    }
}

fn parse_background_timeout(task: &mut TaskDraft, entry: &MapEntry) -> Result<(), Diagnostic> {
    task.get_process_mut().timeouts.background = entry
        .read_value_unless_disabled(MapEntry::read_duration_or_zero)
        .map_err(|Diagnostic { position, message }| {
            position.to_diagnostic(format!("{message}, or `none`"))
        })?;
    Ok(())
}

/// Accepts a map, or `key=value` items in the format of the worker's command line.
fn read_labels(entry: &MapEntry) -> Result<WorkerLabels, Diagnostic> {
    if let YamlValue::Map(entries) = &entry.node.value {
        return entries
            .iter()
            .map(|label| Ok((label.key.to_string(), label.read_text()?.into())))
            .collect();
    }
    let read_label = |item: &YamlNode| match item.read_text(&entry.key)?.split_once('=') {
        Some((key, value)) => Ok((key.into(), value.into())),
        None => entry.with_node(item).reject_scalar("expected labels, such as `{ host: db1 }`"),
    };
    entry.node.as_items().iter().map(read_label).collect()
}

fn read_run_dependency(entry: &MapEntry) -> Result<RunDependency, Diagnostic> {
    let [name, latest, timeout] = read_fields(entry, &AFTER_FIELDS)?;
    let name = name.ok_or_else(|| {
        entry.node.position.to_diagnostic("the `after` entry is missing the required key `job`: add the upstream job, as JOB or JOB/TASK")
    })?;
    let (job, task) = match name.read_text()?.split_once('/') {
        None if name.key == "after" && name.read_text()?.eq_ignore_ascii_case("previous") => {
            return Ok(RunDependency::Previous);
        }
        None if name.key == "after" && name.read_text()?.eq_ignore_ascii_case("previous_task") => {
            return Ok(RunDependency::PreviousTask);
        }
        None => (name.read_text()?, None),
        Some((job, task)) => (job, Some(task.parse().or_else(|reason| name.reject_value(reason))?)),
    };
    let latest = latest.map_or(Ok(false), |latest| latest.read_bool())?;
    Ok(RunDependency::Job(UpstreamDependency {
        job: job.parse().or_else(|reason| name.reject_value(reason))?,
        task,
        latest,
        timeout: timeout
            .map_or(Ok(None), |entry| entry.read_value_unless_disabled(MapEntry::read_duration))?,
    }))
}

fn read_backoff(entry: &MapEntry) -> Result<BackoffPolicy, Diagnostic> {
    let read_duration =
        |field: Option<&MapEntry>| field.map(|field| field.read_duration_or_zero()).transpose();
    let [base, max, min] = read_fields(entry, &BACKOFF_FIELDS)?;
    let (base, min) = (
        read_duration(base)?.unwrap_or(BackoffPolicy::default().base),
        read_duration(min)?.unwrap_or(BackoffPolicy::default().min),
    );
    match read_duration(max)?.unwrap_or(BackoffPolicy::default().max.max(base).max(min)) {
        max if max < min => entry.reject_value(format!(
            "`max` ({}) is less than `min` ({}); increase `max` or decrease `min`",
            format_duration(max),
            format_duration(min)
        )),
        max => Ok(BackoffPolicy { base, max, min }),
    }
}

/// Accepts a list of worker environment variables, or a map from variable name to a `file` or `env` source.
fn read_secrets(
    entry: &MapEntry,
    diagnostics: &mut Vec<Diagnostic>,
) -> Result<BTreeMap<String, SecretSource>, Diagnostic> {
    if !matches!(entry.node.value, YamlValue::Map(_)) {
        let read_variable_secret = |node| {
            entry
                .with_node(node)
                .read_non_blank_text()
                .map(|name| (name.to_string(), SecretSource::Variable(name)))
        };
        return entry.node.as_items().iter().map(read_variable_secret).collect();
    }
    entry.read_variables(diagnostics, read_secret_source)
}

fn read_secret_source(entry: &MapEntry) -> Result<SecretSource, Diagnostic> {
    match (&entry.node.value, read_fields(entry, &SECRET_FIELDS)?) {
        (YamlValue::Map(_), [Some(file), None]) => file.read_non_blank_text().map(SecretSource::File),
        (YamlValue::Map(_), [None, Some(name)]) => name.read_non_blank_text().map(SecretSource::Variable),
        // The message omits the value, because the value may be the secret itself.
        _ => entry.reject_value(
            "expected a secret source on the worker, such as { file: /run/secrets/db } or { env: DB_PASSWORD }",
        ),
    }
}

fn format_secret_source(source: &SecretSource) -> String {
    match source {
        SecretSource::File(path) => format!("file {path}"),
        SecretSource::Variable(variable) => format!("env {variable}"),
    }
}
