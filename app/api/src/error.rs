//! The body of an error response, and the remedies in it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_jobfile::FileDiagnostic;
use stagger_model::{Diagnosis, Remedy};

/// The body of every error response.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<FileDiagnostic>,
    /// For a client that shows its own remedies, in place of the CLI's commands and flags that `error` names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<ErrorReason>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ErrorReason {
    /// The message without its remedy.
    pub cause: String,
    pub remedy: Option<RemedyResponse>,
}

impl From<Diagnosis> for ErrorReason {
    fn from(Diagnosis { cause, remedy }: Diagnosis) -> Self {
        Self { cause, remedy: remedy.map(Into::into) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RemedyResponse {
    /// A later release may add codes, which this release reads as `None`.
    #[serde(flatten)]
    pub kind: Option<Remedy>,
    /// The CLI's sentence.
    pub text: String,
    /// The command in `text`, quoted for a POSIX shell.
    pub command: Option<String>,
}

impl From<Remedy> for RemedyResponse {
    fn from(remedy: Remedy) -> Self {
        Self { text: remedy.to_string(), command: remedy.format_command(), kind: Some(remedy) }
    }
}
