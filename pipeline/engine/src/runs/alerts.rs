//! Records whether a run has raised its `failure` alert, and builds the run's alerts.

use minicbor::{Decode, Encode};
use stagger_model::{Alert, AlertKind, NotifyRule, Reason, Timestamp};

use super::run::OpenRun;

#[derive(Clone, Copy, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) enum FailureAlertState {
    #[default]
    #[n(0)]
    NotRaised,
    #[n(1)]
    Raised,
    /// A task was rerun after the alert. A new failure raises another alert, but the end of the run does not.
    #[n(2)]
    Reenabled,
}

impl FailureAlertState {
    pub fn enable_alert(&mut self) {
        if *self == Self::Raised {
            *self = Self::Reenabled;
        }
    }
}

impl OpenRun {
    pub fn build_alert(&self, at: Timestamp, kind: AlertKind, message: Reason) -> Alert {
        let notify_rules = self.notify_rules.clone();
        Alert { notify_rules, ..Alert::new(at, kind, self.launch.clone(), message) }
    }

    pub fn has_job_rule(&self, kind: AlertKind) -> bool {
        NotifyRule::is_kind_selected(self.notify_rules.as_deref().unwrap_or_default(), kind)
    }

    pub fn has_task_rule(&self, task_index: u32, kind: AlertKind) -> bool {
        NotifyRule::is_kind_selected(self.get_task(task_index).get_notify_rules(), kind)
    }
}
