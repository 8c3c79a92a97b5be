//! Builds a job from a crontab line and the variable assignments that precede it.

use std::collections::BTreeMap;

use serde::Serialize;
use stagger_model::expansion::escape_references;
use stagger_model::interpreter::quote_program;
use stagger_model::text::quote_value;
use stagger_model::{OverlapPolicy, TASK_VARIABLES};
use stagger_timetable::{SchedulePlanner, resolve_time_zone};

use super::line::CronCommand;

#[derive(Clone, Default, Serialize)]
pub(super) struct ImportedJob {
    pub schedule: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    timezone: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spread: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overlap: Option<OverlapPolicy>,
    pub run: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shell: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    env: BTreeMap<String, String>,
}

impl ImportedJob {
    pub fn from_user(user: Option<String>) -> Self {
        Self { user, ..Self::default() }
    }

    /// Applies the assignment `name=value`. Returns a note if the variable cannot be imported.
    pub fn apply_assignment(&mut self, name: &str, value: &str) -> Option<String> {
        let non_empty_value = (!value.is_empty()).then(|| value.to_string());
        match name {
            "MAILTO" | "MAILFROM" | "CONTENT_TYPE" | "CONTENT_TRANSFER_ENCODING" => {
                return Some(format!(
                    "{name} is not imported: Stagger does not send mail; `stagger logs` shows the output"
                ));
            }
            _ if TASK_VARIABLES.contains(&name) => {
                return Some(format!(
                    "{name} is not imported: the variable is reserved by Stagger"
                ));
            }
            "CRON_TZ" => self.timezone = non_empty_value,
            "RANDOM_DELAY" => match value.parse::<u16>() {
                Ok(minutes) => self.spread = (minutes > 0).then(|| format!("{minutes}m")),
                Err(_) => {
                    return Some(format!(
                        "RANDOM_DELAY is not imported: the value is {}, expected a number of minutes from 0 to {}",
                        quote_value(value),
                        u16::MAX
                    ));
                }
            },
            _ => {
                if name == "SHELL" {
                    self.shell = non_empty_value.as_deref().map(quote_program);
                }
                // Cron expands nothing in an assignment.
                self.env.insert(name.into(), escape_references(value));
            }
        }
        None
    }

    pub fn get_warning(&self, is_guarded: bool) -> Option<&'static str> {
        let is_non_posix = |shell: &str| shell.ends_with("csh") || shell.ends_with("fish");
        if is_guarded && self.shell.as_deref().is_some_and(is_non_posix) {
            Some(
                "SHELL does not support the guard's POSIX syntax: write the guard for this line manually",
            )
        } else if is_guarded && self.spread.is_some() {
            Some(
                "the guard compares the delayed start time: set the cutover at least RANDOM_DELAY after the scheduled time",
            )
        } else if is_guarded && self.schedule.contains('~') {
            Some(
                "cron and Stagger choose different values for `~`: set the cutover outside the range of `~`",
            )
        } else if self.stdin.is_some() && self.run.ends_with('+') {
            Some("an unescaped `%` ends the command, as in cron: `\\%` was probably intended")
        } else {
            None
        }
    }

    pub fn build_job(
        &self,
        cron_command: CronCommand,
        planner: &mut SchedulePlanner,
    ) -> Result<Self, String> {
        let CronCommand { schedule, user, run, stdin, is_single_instance, .. } = cron_command;
        planner.validate_expression("", &schedule).map_err(|reason| reason.to_string())?;
        self.timezone
            .as_deref()
            .map(resolve_time_zone)
            .transpose()
            .map_err(|reason| format!("invalid CRON_TZ: {reason}"))?;
        let (user, overlap) =
            (user.or_else(|| self.user.clone()), is_single_instance.then_some(OverlapPolicy::Skip));
        // Append `wait` so that the run lasts until the background process exits. The job name is derived from this text.
        let run = if run.ends_with('&') { run + " wait" } else { run };
        Ok(Self { schedule, run, stdin, user, overlap, ..self.clone() })
    }
}
