//! Builds the environment variables of a task, and expands `$(NAME)` references to them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use stagger_model::expansion::{self, TextSegment};
use stagger_model::work::AttemptAssignment;
use stagger_model::{TASK_VARIABLES, VARIABLE_PREFIX};

pub(crate) const OUTPUT_VARIABLE: &str = TASK_VARIABLES[COMMON_VARIABLE_COUNT];
/// The values of the remaining `TASK_VARIABLES` are paths, which depend on the executor.
const COMMON_VARIABLE_COUNT: usize = 9;

/// Limits the total size of substituted values, which nested references multiply. Linux has the same default limit for a
/// program's arguments and environment.
const MAX_SUBSTITUTED_BYTES: usize = 2 * 1024 * 1024;

/// Returns the run's inputs and the task variables that are equal for all executors.
pub(crate) fn list_assignment_variables(
    assignment: &AttemptAssignment,
) -> impl Iterator<Item = (&str, String)> {
    let AttemptAssignment { id, launch, interval, task, item, inputs, .. } = assignment;
    let values: [_; COMMON_VARIABLE_COUNT] = [
        launch.job.to_string(),
        launch.to_string(),
        task.to_string(),
        item.clone().unwrap_or_default(),
        id.key.number.to_string(),
        launch.scheduled_at.to_string(),
        interval.start.to_string(),
        launch.scheduled_at.to_string(),
        interval.get_start_date().to_string(),
    ];
    let inputs = inputs.iter().map(|(name, value)| (name.as_str(), value.clone()));
    inputs.chain(TASK_VARIABLES.into_iter().zip(values))
}

/// Rejects a reference to the unset variable `name` if only Stagger could have set it. Any other reference remains literal,
/// because it may be the syntax of another program, as in `sh -c 'echo $(date)'`.
pub(crate) fn validate_unset_reference(name: &str) -> Result<(), String> {
    (!name.starts_with(VARIABLE_PREFIX)).ok_or_else(|| {
        format!("`$({name})` refers to a variable that is not set: correct the name, or write `$$({name})` for the literal text")
    })
}

#[derive(Default)]
pub(crate) struct TaskEnvironment {
    pub variables: BTreeMap<OsString, OsString>,
    substituted_bytes: usize,
}

impl TaskEnvironment {
    pub fn set_variable(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn find_value(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(OsString::as_os_str)
    }

    /// Sets the variables of the `env` key, and `overrides`, which take precedence and are never expanded.
    pub fn add_task_variables(
        &mut self,
        env: &BTreeMap<String, String>,
        overrides: &[(&str, OsString)],
    ) -> Result<(), String> {
        overrides.iter().for_each(|(name, value)| self.set_variable(name, value));
        for (name, text) in expansion::sort_variables(env)? {
            if overrides.iter().all(|&(override_name, _)| override_name != name) {
                // A reference to `name` itself reads the inherited value, which is empty if there is none.
                self.variables.entry(name.into()).or_default();
                let value = self.expand_text(text)?;
                self.set_variable(name, value);
            }
        }
        Ok(())
    }

    /// Replaces each `$(NAME)` in `text` with the variable's value, which is not expanded again.
    pub fn expand_text(&mut self, text: &str) -> Result<OsString, String> {
        let mut expanded_text = OsString::new();
        for segment in expansion::split_references(text) {
            match segment {
                TextSegment::Literal(literal) => expanded_text.push(literal),
                TextSegment::Reference(name) if let Some(value) = self.find_value(name) => {
                    expanded_text.push(value);
                    self.substituted_bytes += value.len();
                    (self.substituted_bytes <= MAX_SUBSTITUTED_BYTES).ok_or_else(|| {
                        format!("the expansion of `$({name})` exceeds the limit of {MAX_SUBSTITUTED_BYTES} bytes for all references of a task: pass large values in a file")
                    })?;
                }
                TextSegment::Reference(name) => {
                    validate_unset_reference(name)?;
                    expanded_text.push(format!("$({name})"));
                }
            }
        }
        Ok(expanded_text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_environment(env: &[(&str, &str)]) -> Result<TaskEnvironment, String> {
        let mut environment = TaskEnvironment::default();
        environment.set_variable("PATH", "/bin");
        let env = env.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        environment.add_task_variables(&env, &[("STAGGER_PARAM_A", "$(B); x".into())])?;
        Ok(environment)
    }

    #[test]
    fn expands_variables_without_recursion() {
        let mut environment = build_environment(&[("B", "b")]).unwrap();
        let expanded = ["$(STAGGER_PARAM_A)-$(B)", "$$(B)", "$(UNSET) $(B", "$$ $B"]
            .map(|text| environment.expand_text(text).unwrap());
        assert_eq!(expanded, ["$(B); x-b", "$(B)", "$(UNSET) $(B", "$$ $B"]);
    }

    #[test]
    fn expands_references_to_inherited_values_other_entries_and_overrides() {
        let environment = build_environment(&[
            ("A", "$(PATH) $(STAGGER_PARAM_A)"),
            ("B", "$(B)-b"),
            ("PATH", "/opt:$(PATH)"),
            ("STAGGER_PARAM_A", "overridden"),
        ])
        .unwrap();
        let values = ["A", "B"].map(|name| environment.find_value(name).unwrap());
        assert_eq!(values, ["/opt:/bin $(B); x", "-b"]);
    }

    #[test]
    fn rejects_unset_stagger_variable_and_oversized_expansion() {
        let error = build_environment(&[("A", "$(STAGGER_DAET)")]).err().unwrap();
        assert!(
            error.starts_with("`$(STAGGER_DAET)` refers to a variable that is not set"),
            "{error}"
        );

        let (literal, references) = ("x".repeat(4_096), "$(A)".repeat(513));
        let error = build_environment(&[("A", &literal), ("B", &references)]).err().unwrap();
        assert!(error.contains("exceeds the limit of 2097152 bytes"), "{error}");
    }
}
