//! Finds the parts of a task's scripts that their interpreter would not treat as intended.

use stagger_model::expansion::list_references;
use stagger_model::interpreter::{ScriptInvocation, find_shebang, is_unix_shell};
use stagger_model::{Pipeline, ProcessSpec, TaskCommand, TaskSpec, VARIABLE_PREFIX};

use super::unexpanded_variables::list_shell_references;
use super::variables::{is_declared_variable, is_task_variable};

pub(super) fn find_script_defects(process: &ProcessSpec) -> Vec<String> {
    let mut warnings = Vec::new();
    for (key, command) in [("run", Some(&process.run)), ("check_done", process.check_done.as_ref())]
    {
        let Some(TaskCommand::Script(script)) = command else { continue };
        if has_ignored_shebang(script) {
            warnings.push(format!(
                "the `#!` line in `{key}` is ignored, because a comment precedes it: move it to the first line"
            ));
        }
        let variables = iter_code_lines(script).flat_map(list_references).filter(|name| {
            name.starts_with(VARIABLE_PREFIX) || is_declared_variable(name, process)
        });
        let is_shell_script = std::cell::LazyCell::new(|| has_shell_interpreter(script, process));
        warnings.extend(variables.map(|name| match *is_shell_script {
            true => format!(
                "`$({name})` in the script `{key}` is a command substitution, not a variable: write `${name}`"
            ),
            false => format!(
                "`$({name})` is not expanded in the script `{key}`: read {name} from the environment"
            ),
        }));
    }
    warnings
}

/// Describes each `$STAGGER_PARAM_NAME` that a script of `task` expands without an operator, and that is never set.
pub(super) fn find_undeclared_params(pipeline: &Pipeline, task: &TaskSpec) -> Vec<String> {
    const PARAM_PREFIX: &str = "STAGGER_PARAM_";
    let (process, mut warnings) = (&task.process, Vec::new());
    for (key, command) in [("run", Some(&process.run)), ("check_done", process.check_done.as_ref())]
    {
        let Some(TaskCommand::Script(script)) = command else { continue };
        for (name, has_operator) in iter_code_lines(script).flat_map(list_shell_references) {
            // In `$STAGGER_PARAM_$NAME`, a nested shell or `eval` reads the complete name.
            if name.starts_with(PARAM_PREFIX)
                && !name.ends_with('_')
                && !has_operator
                && !is_task_variable(name, pipeline, task)
                && !script.contains(&format!("{name}="))
            {
                warnings.push(format!(
                    "`${name}` in `{key}` is not a parameter of the job: correct the name, or declare it under `params`"
                ));
            }
        }
    }
    warnings
}

fn iter_code_lines(script: &str) -> impl Iterator<Item = &str> {
    script.lines().filter(|line| !line.trim_start().starts_with('#'))
}

fn has_ignored_shebang(script: &str) -> bool {
    let mut leading_comments =
        script.lines().map(str::trim).take_while(|line| line.is_empty() || line.starts_with('#'));
    find_shebang(script).is_none()
        && leading_comments
            .any(|line| line.strip_prefix("#!").is_some_and(|path| path.trim().starts_with('/')))
}

fn has_shell_interpreter(script: &str, process: &ProcessSpec) -> bool {
    ScriptInvocation::new(script, process.shell.as_deref()).is_ok_and(|invocation| {
        invocation.arguments.iter().any(|argument| argument != script && is_unix_shell(argument))
    })
}
