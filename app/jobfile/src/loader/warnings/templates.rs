//! Finds Airflow's Jinja templates in commands. Other names are ignored, because programs such as dbt expand their own.

use stagger_model::{ProcessSpec, TaskCommand};

/// Maps each template variable to the closest environment variable.
const TEMPLATE_VARIABLES: &[(&str, &str)] = &[
    ("ds", "STAGGER_DATE"),
    ("ds_nodash", "STAGGER_DATE"),
    ("ts", "STAGGER_INTERVAL_START"),
    ("logical_date", "STAGGER_INTERVAL_START"),
    ("execution_date", "STAGGER_INTERVAL_START"),
    ("data_interval_start", "STAGGER_INTERVAL_START"),
    ("data_interval_end", "STAGGER_INTERVAL_END"),
    ("run_id", "STAGGER_LAUNCH"),
    ("params", "STAGGER_PARAM_NAME"),
];

pub(super) fn find_airflow_templates(process: &ProcessSpec) -> Vec<String> {
    let mut warnings = Vec::new();
    for (key, command) in [("run", Some(&process.run)), ("check_done", process.check_done.as_ref())]
    {
        let mut check_text = |text: &str| {
            warnings.extend(text.split("{{").skip(1).filter_map(find_template_variable).map(|(name, variable)| {
                format!("the template variable `{name}` in `{key}` is not expanded: use the environment variable `{variable}`")
            }));
        };
        match command {
            Some(TaskCommand::Script(script)) => check_text(script),
            Some(TaskCommand::Argv(arguments)) => {
                arguments.iter().for_each(|argument| check_text(argument))
            }
            None => {}
        }
    }
    warnings
}

/// `suffix` is the text after a `{{`.
fn find_template_variable(suffix: &str) -> Option<(&'static str, &'static str)> {
    let (expression, _) = suffix.split_once("}}")?;
    let name = expression.trim_start().split([' ', '.', '|', '[']).next()?;
    TEMPLATE_VARIABLES.iter().copied().find(|&(candidate, _)| candidate == name)
}
