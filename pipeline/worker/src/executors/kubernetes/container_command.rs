//! Sets the command, the variables and the working directory of a task's container.
//!
//! The kubelet expands `$(NAME)` in commands and variables, because only it can read Secrets. It never expands `workingDir`.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, EnvVar};
use serde_json::json;
use stagger_model::expansion::{self, TextSegment};
use stagger_model::inputs::{INPUTS_FILE_VARIABLE, InputsFile};
use stagger_model::kubernetes::KubernetesSpec;
use stagger_model::work::AttemptAssignment;

use super::manifest::from_json_value;
use crate::task_command::CommandLine;
use crate::task_environment::{self, OUTPUT_VARIABLE, TaskEnvironment};
use crate::task_files::EMPTY_INPUTS;

/// A file that the pod projects from the annotation `stagger/{kind}`, in a volume of its own.
pub(super) struct ProjectedFile<'a> {
    pub kind: &'static str,
    pub contents: &'a str,
}

impl ProjectedFile<'_> {
    pub fn get_directory(&self) -> String {
        format!("/run/stagger-{}", self.kind)
    }

    fn get_path(&self) -> String {
        format!("{}/{}", self.get_directory(), self.kind)
    }
}

/// Returns the files that the pod must mount: an inline script with a `#!` line, and the inputs.
pub(super) fn configure_command<'a>(
    container: &mut Container,
    assignment: &'a AttemptAssignment,
    settings: &KubernetesSpec,
) -> Result<Vec<ProjectedFile<'a>>, String> {
    let process = &assignment.process;
    let mut files = Vec::new();
    let mut add_file = |kind, contents| files.push_mut(ProjectedFile { kind, contents }).get_path();
    // A pod that has no inputs gets a volume only if it names the file.
    let inputs_path = match assignment.inputs_file.as_deref() {
        Some(InputsFile::Json(json)) => Some(add_file("inputs", json)),
        Some(InputsFile::Path(path)) => Some(path.to_string()),
        Some(InputsFile::Deferred { .. }) => {
            return Err("the worker has not downloaded the inputs".into());
        }
        None => process.names_inputs_file().then(|| add_file("inputs", EMPTY_INPUTS)),
    };
    let output_path =
        container.termination_message_path.get_or_insert("/dev/termination-log".into());
    let literal_variables: Vec<_> = task_environment::list_assignment_variables(assignment)
        .chain([(OUTPUT_VARIABLE, output_path.clone())])
        .chain([(stagger_model::run_directory::TEMPORARY_DIRECTORY_VARIABLE, "/tmp".into())])
        .chain(inputs_path.map(|path| (INPUTS_FILE_VARIABLE, path)))
        .collect();
    let mut env = expansion::sort_variables(&process.env)?;
    env.retain(|&(name, _)| {
        !settings.secret_keys.contains_key(name)
            && literal_variables.iter().all(|&(literal_name, _)| literal_name != name)
    });
    set_variables(container, &literal_variables, &env, settings);
    if let Some(directory) = &process.dir {
        container.working_dir = Some(expand_directory(directory, &literal_variables, &env)?);
    }

    let mut expandable_texts = Vec::from_iter(env.iter().map(|&(_, text)| text));
    let command: Vec<_> = match CommandLine::from_assignment(assignment)? {
        CommandLine::Literal(invocation) => {
            let script_path = invocation.script_file.map(|script| add_file("script", script));
            let arguments =
                invocation.arguments.iter().map(|argument| escape_dollar_signs(argument));
            arguments.chain(script_path).collect()
        }
        CommandLine::Expandable(arguments) => {
            expandable_texts.extend(arguments.iter().map(|argument| &**argument));
            arguments.iter().map(|argument| escape_except_references(argument)).collect()
        }
    };
    if !command.is_empty() {
        (container.command, container.args) = (Some(command), None);
    }
    validate_references(container, &expandable_texts)?;
    Ok(files)
}

/// Orders the variables so that each follows those that it refers to, as the kubelet requires.
fn set_variables(
    container: &mut Container,
    literal_variables: &[(&str, String)],
    env: &[(&str, &str)],
    settings: &KubernetesSpec,
) {
    let build_variable =
        |name: &str, value| EnvVar { name: name.into(), value: Some(value), value_from: None };
    let mut variables = Vec::from_iter(
        literal_variables
            .iter()
            .map(|(name, value)| build_variable(name, escape_dollar_signs(value))),
    );
    variables.extend(settings.secret_keys.iter().map(|(name, (secret, key))| {
        from_json_value(json!({ "name": name, "valueFrom": { "secretKeyRef": { "name": secret, "key": key } } }))
    }));

    let references =
        BTreeSet::from_iter(env.iter().flat_map(|(_, text)| expansion::list_references(text)));
    let mut template_variables = container.env.take().unwrap_or_default();
    template_variables
        .retain(|EnvVar { name, .. }| variables.iter().all(|variable| variable.name != *name));
    // The template's variables retain their order. Those after the last one that `env` refers to can themselves refer to `env`.
    let split_index =
        template_variables.iter().rposition(|variable| references.contains(variable.name.as_str()));
    let mut later_variables =
        template_variables.split_off(split_index.map_or(0, |index| index + 1));
    later_variables.retain(|variable| env.iter().all(|&(name, _)| name != variable.name));

    variables.extend(template_variables);
    variables.extend(
        env.iter().map(|(name, text)| build_variable(name, escape_except_references(text))),
    );
    variables.extend(later_variables);
    container.env = Some(variables);
}

/// Rejects the references in `texts` that are certain to be wrong. Only the kubelet knows the names that `envFrom` adds.
fn validate_references(container: &Container, texts: &[&str]) -> Result<(), String> {
    let may_be_set = |name: &str| {
        container.env_from.is_some()
            || container.env.iter().flatten().any(|variable| variable.name == name)
    };
    let references = texts.iter().flat_map(|text| expansion::list_references(text));
    references
        .filter(|name| !may_be_set(name))
        .try_for_each(task_environment::validate_unset_reference)
}

fn expand_directory(
    directory: &str,
    literal_variables: &[(&str, String)],
    env: &[(&str, &str)],
) -> Result<String, String> {
    fn find_unknown_name<'a>(environment: &TaskEnvironment, text: &'a str) -> Option<&'a str> {
        expansion::list_references(text).find(|name| environment.find_value(name).is_none())
    }
    let mut environment = TaskEnvironment::default();
    literal_variables.iter().for_each(|(name, value)| environment.set_variable(name, value));
    for (name, text) in env {
        if find_unknown_name(&environment, text).is_none() {
            let value = environment.expand_text(text)?;
            environment.set_variable(name, value);
        }
    }
    match find_unknown_name(&environment, directory) {
        None => Ok(environment.expand_text(directory)?.to_string_lossy().into()),
        Some(name) => Err(format!(
            "`dir` refers to `$({name})`, whose value is unknown before the pod starts: use only `env` and the STAGGER_ variables"
        )),
    }
}

/// Escapes `$` as `$$`, so that the kubelet expands nothing in `text`.
fn escape_dollar_signs(text: &str) -> String {
    text.replace('$', "$$")
}

fn escape_except_references(text: &str) -> String {
    let format_segment = |segment| match segment {
        TextSegment::Literal(literal) => escape_dollar_signs(literal),
        TextSegment::Reference(name) => format!("$({name})"),
    };
    expansion::split_references(text).into_iter().map(format_segment).collect()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use stagger_model::executor::ExecutorSpec;

    use super::*;
    use crate::fixtures::build_assignment;

    fn build_container(env: &[(&str, &str)], directory: &str) -> Result<Container, String> {
        let mut assignment = build_assignment(ExecutorSpec::Kubernetes(Box::default()));
        let process = Arc::make_mut(&mut assignment.process);
        process.env = env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        process.dir = Some(directory.into());
        let mut container = from_json_value(json!({ "name": "task", "env": [
            { "name": "POD", "valueFrom": { "fieldRef": { "fieldPath": "metadata.name" } } },
            { "name": "B", "value": "overridden" },
            { "name": "LAST", "value": "$(A)" },
        ] }));
        configure_command(&mut container, &assignment, &KubernetesSpec::default())?;
        Ok(container)
    }

    #[test]
    fn orders_variables_for_kubelet_and_expands_working_directory() {
        let env = [("A", "$(ROOT)/$(POD)"), ("B", "$$(A) $1"), ("ROOT", "/$(STAGGER_ITEM)")];
        let container = build_container(&env, "/data$(ROOT)").unwrap();
        assert_eq!(container.working_dir.unwrap(), "/data/eu");
        let variables = container
            .env
            .unwrap()
            .into_iter()
            .skip_while(|variable| variable.name.starts_with("STAGGER_"));
        assert_eq!(
            Vec::from_iter(variables.map(|variable| format!(
                "{}={}",
                variable.name,
                variable.value.unwrap_or_default()
            ))),
            ["POD=", "B=$$(A) $$1", "ROOT=/$(STAGGER_ITEM)", "A=$(ROOT)/$(POD)", "LAST=$(A)"]
        );
    }

    #[test]
    fn rejects_references_that_cannot_be_expanded() {
        let error = build_container(&[("A", "$(POD)")], "/$(A)").unwrap_err();
        assert!(error.starts_with("`dir` refers to `$(A)`"), "{error}");
        let error = build_container(&[("A", "$(STAGGER_DAET)")], "/").unwrap_err();
        assert!(
            error.starts_with("`$(STAGGER_DAET)` refers to a variable that is not set"),
            "{error}"
        );
    }
}
