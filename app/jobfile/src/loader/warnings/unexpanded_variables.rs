//! Finds the variable references and the shell syntax that would not be expanded in a task's `env`, `dir` and argument lists.

use stagger_model::expansion::list_references;
use stagger_model::interpreter::{get_program_name, is_unix_shell};
use stagger_model::{Pipeline, TaskCommand, TaskSpec, VARIABLE_PREFIX};

use super::variables::{is_declared_variable, is_task_variable};

/// Programs that take source text as an argument, in which they or a remote shell interpret `$NAME`.
const EVALUATING_PROGRAMS: [&str; 5] = ["awk", "jq", "perl", "ssh", "su"];

/// Variables that a task commonly inherits from its worker.
const INHERITED_VARIABLES: [&str; 12] = [
    "HOME",
    "HOSTNAME",
    "LANG",
    "LD_LIBRARY_PATH",
    "LOGNAME",
    "PATH",
    "PWD",
    "PYTHONPATH",
    "SHELL",
    "TMPDIR",
    "TZ",
    "USER",
];

/// Programs that are commonly substituted without arguments, so that `$(date)` has the syntax of a reference.
const SUBSTITUTED_PROGRAMS: [&str; 7] =
    ["date", "hostname", "mktemp", "nproc", "pwd", "uuidgen", "whoami"];

/// The operators that can follow the name in a shell's `${NAME...}`.
const PARAMETER_OPERATORS: [&str; 6] = [":-", ":=", ":?", ":+", "#", "%"];

#[derive(Clone, Copy, PartialEq)]
enum TextKind {
    /// The diff hides the value, so a warning may contain only the names of known variables.
    EnvValue,
    Directory,
    Argument,
    /// An argument that its program evaluates as source text.
    EvaluatedArgument,
}

/// Describes each unexpanded reference of `task`.
pub(super) fn find_unexpanded_variables(pipeline: &Pipeline, task: &TaskSpec) -> Vec<String> {
    let process = &task.process;
    let mut checker = ReferenceChecker { pipeline, task, warnings: Vec::new() };
    for (name, text) in process.env.iter().filter(|(_, text)| text.contains('$')) {
        checker.check_text(&format!("env.{name}"), text, TextKind::EnvValue);
    }
    checker.check_text("dir", process.dir.as_deref().unwrap_or_default(), TextKind::Directory);
    for (key, command) in [("run", Some(&process.run)), ("check_done", process.check_done.as_ref())]
    {
        let Some(TaskCommand::Argv(arguments)) = command else { continue };
        let (mut follows_shell, mut follows_evaluator, mut is_shell_script) = (false, false, false);
        for argument in arguments {
            let is_source_text = follows_evaluator && argument.contains(char::is_whitespace);
            let is_evaluated = is_shell_script || is_source_text;
            let kind = if is_evaluated { TextKind::EvaluatedArgument } else { TextKind::Argument };
            checker.check_text(key, argument, kind);
            is_shell_script = follows_shell && argument.starts_with('-') && argument.ends_with('c');
            follows_shell |= is_unix_shell(argument);
            follows_evaluator |= EVALUATING_PROGRAMS.contains(&get_program_name(argument));
        }
    }
    let mut warnings = checker.warnings;
    if process.executor.as_kubernetes().is_some() {
        let extends_itself = |(name, text): &(&String, &String)| {
            list_references(text).any(|reference| reference == *name)
        };
        warnings.extend(process.env.iter().filter(extends_itself).map(|(name, _)| {
            format!("Kubernetes cannot expand `$({name})` in `env.{name}` to the value from the image: write the whole value")
        }));
    }
    warnings
}

struct ReferenceChecker<'a> {
    pipeline: &'a Pipeline,
    task: &'a TaskSpec,
    warnings: Vec<String>,
}

impl ReferenceChecker<'_> {
    fn check_text(&mut self, key: &str, text: &str, kind: TextKind) {
        if !text.contains('$') {
            return;
        }
        if kind != TextKind::EvaluatedArgument {
            self.check_shell_references(key, text, kind);
        }
        if matches!(kind, TextKind::EnvValue | TextKind::Directory) {
            self.check_command_substitutions(key, text);
        }
        self.check_stagger_references(key, text);
    }

    /// Checks each `$NAME` and `${NAME...}`.
    fn check_shell_references(&mut self, key: &str, text: &str, kind: TextKind) {
        for (name, has_operator) in list_shell_references(text) {
            let is_known = is_task_variable(name, self.pipeline, self.task)
                || INHERITED_VARIABLES.contains(&name);
            let resembles_variable = name.len() > 1 && !name.contains(char::is_lowercase);
            let warning = if has_operator && kind != TextKind::Argument {
                format!(
                    "no shell expands the `${{...}}` with an operator in `{key}`: compute the value in the `run` script"
                )
            } else if is_known || (resembles_variable && kind != TextKind::EnvValue) {
                format!("no shell expands `${name}` in `{key}`: write `$({name})`")
            } else if resembles_variable {
                format!(
                    "no shell expands the `$` in `{key}`: if it starts a variable, write `$(NAME)`"
                )
            } else {
                continue;
            };
            self.warnings.push(warning);
        }
    }

    fn check_command_substitutions(&mut self, key: &str, text: &str) {
        let is_command = |content: &str| {
            content.contains(char::is_whitespace)
                || (SUBSTITUTED_PROGRAMS.contains(&content)
                    && !is_declared_variable(content, &self.task.process))
        };
        let parts = text.split("$(");
        let mut contents = parts.clone().zip(parts.skip(1)).filter_map(|(prefix, suffix)| {
            Some(suffix.split_once(')').filter(|_| !prefix.ends_with('$'))?.0)
        });
        if contents.any(is_command) {
            self.warnings.push(format!(
                "no shell runs the command substitution in `{key}`: compute the value in the `run` script, or write `$$(` for the literal text"
            ));
        }
    }

    /// Checks each `$(NAME)` whose name has the prefix of Stagger's variables, in any letter case.
    fn check_stagger_references(&mut self, key: &str, text: &str) {
        let is_set = |name: &str| is_task_variable(name, self.pipeline, self.task);
        for name in list_references(text).filter(|name| !is_set(name)) {
            let uppercase_name = name.to_ascii_uppercase();
            if !uppercase_name.starts_with(VARIABLE_PREFIX) {
                continue;
            }
            self.warnings.push(if is_set(&uppercase_name) {
                format!("a reference in `{key}` has the wrong letter case: write `$({uppercase_name})`")
            } else if name.starts_with(VARIABLE_PREFIX) {
                format!("`$({name})` in `{key}` is not a variable that Stagger sets for the task: correct the name")
            } else {
                continue;
            });
        }
    }
}

/// Lists the name in each `$NAME` and `${NAME...}` of `text`, and whether one of `PARAMETER_OPERATORS` follows it in braces.
pub(super) fn list_shell_references(text: &str) -> impl Iterator<Item = (&str, bool)> {
    text.split('$').skip(1).filter_map(|suffix| {
        let reference = suffix.strip_prefix('{').unwrap_or(suffix);
        let name_length = reference
            .find(|character: char| !character.is_ascii_alphanumeric() && character != '_');
        let (name, remainder) = reference.split_at(name_length.unwrap_or(reference.len()));
        let has_operator = suffix.starts_with('{')
            && PARAMETER_OPERATORS.iter().any(|operator| remainder.starts_with(operator));
        name.starts_with(|character: char| !character.is_ascii_digit())
            .then_some((name, has_operator))
    })
}
