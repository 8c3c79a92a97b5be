//! The control state of a Job, stored as JSON in an annotation on the Job. Field and variant names are stored data.

use serde::{Deserialize, Serialize};
use stagger_model::executor::ResourceId;
use stagger_model::work::StopReason;

pub(super) const CONTROL_STATE_ANNOTATION: &str = "stagger/stage";

/// Returns the JSON pointer (RFC 6901) to [`CONTROL_STATE_ANNOTATION`] in a Job.
pub(super) fn build_annotation_pointer() -> String {
    format!("/metadata/annotations/{}", CONTROL_STATE_ANNOTATION.replace('/', "~1"))
}

/// A Job's control state advances monotonically and only by compare-and-set, so a stale worker cannot revert a transition.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct JobControlState {
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
    /// The only pod that may pass the scheduling gate, even if the Job controller creates several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<ResourceId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<HaltReason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum HaltReason {
    Cancelled,
    /// The attempt's `timeout` expired before the Job was released.
    TimedOut,
    /// The given error prevented the pod from starting for longer than `start_timeout`.
    #[serde(rename = "fault")]
    StartError(String),
}

impl HaltReason {
    pub fn to_stop_reason(&self) -> Option<StopReason> {
        match self {
            Self::Cancelled => Some(StopReason::Cancel),
            Self::TimedOut => Some(StopReason::Timeout),
            Self::StartError(_) => None,
        }
    }
}

impl JobControlState {
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("the Job control state should serialize to JSON")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Compare-and-set compares the annotation as text, so even the order of the fields is stored data.
    #[test]
    fn preserves_released_json() {
        let build_state = |released, pod: Option<&str>, halt| JobControlState {
            released,
            pod: pod.map(Into::into),
            halt,
        };
        for (state, expected_json) in [
            (JobControlState::default(), "{}"),
            (build_state(true, None, None), r#"{"released":true}"#),
            (build_state(false, None, Some(HaltReason::TimedOut)), r#"{"halt":"timed_out"}"#),
            (
                build_state(true, Some("uid"), Some(HaltReason::Cancelled)),
                r#"{"released":true,"pod":"uid","halt":"cancelled"}"#,
            ),
            (
                build_state(true, None, Some(HaltReason::StartError("ErrImagePull".into()))),
                r#"{"released":true,"halt":{"fault":"ErrImagePull"}}"#,
            ),
        ] {
            assert_eq!(state.to_json(), expected_json);
            assert_eq!(serde_json::from_str::<JobControlState>(expected_json).unwrap(), state);
        }
        assert_eq!(build_annotation_pointer(), "/metadata/annotations/stagger~1stage");
    }
}
