//! Error messages with their source positions.

pub(crate) mod suggestions;

use std::collections::BTreeSet;
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::text::{escape_text_for_terminal, format_count};

/// Bounds the output, because one error in a generated file can repeat a million times.
pub(crate) const MAX_PROBLEMS: usize = 1_000;
const MAX_MESSAGE_CHARACTERS: usize = 500;

/// A position in a source file. `line` and `column` are 1-based.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SourcePosition {
    pub line: u32,
    pub column: u32,
}

impl SourcePosition {
    pub const START: Self = Self { line: 1, column: 1 };

    /// The position of a diagnostic that refers to no source file.
    pub const UNKNOWN: Self = Self { line: 0, column: 0 };

    pub fn to_diagnostic(self, message: impl ToString) -> Diagnostic {
        Diagnostic { position: self, message: message.to_string() }
    }
}

/// An error message with its source position but no file path.
#[derive(Debug)]
pub(crate) struct Diagnostic {
    pub position: SourcePosition,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Problem")]
pub struct FileDiagnostic {
    pub file: String,
    pub line: u32,
    pub column: u32,
    /// The cause, followed by a colon and the suggested fix.
    pub message: String,
}

impl fmt::Display for FileDiagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, column, message } = self;
        let location = if *line == 0 { String::new() } else { format!(":{line}:{column}") };
        f.write_str(&escape_text_for_terminal(&format!("{file}{location}: {message}")))
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DiagnosticSet(BTreeSet<FileDiagnostic>);

impl DiagnosticSet {
    pub(crate) fn get_first_message(&self) -> String {
        self.0.first().map(|problem| problem.message.clone()).unwrap_or_default()
    }

    pub(crate) fn add_diagnostic(
        &mut self,
        file: &str,
        Diagnostic { position, message }: Diagnostic,
    ) {
        if !self.is_full() {
            let message = message.chars().take(MAX_MESSAGE_CHARACTERS).collect();
            self.0.insert(FileDiagnostic {
                file: file.into(),
                line: position.line,
                column: position.column,
                message,
            });
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.0.len() >= MAX_PROBLEMS
    }

    pub(crate) fn into_result<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }

    pub fn iter(&self) -> impl Iterator<Item = &FileDiagnostic> {
        self.0.iter()
    }
}

impl fmt::Display for DiagnosticSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}:",
            if self.is_full() { "the first " } else { "" },
            format_count(self.0.len(), "problem")
        )?;
        self.iter().try_for_each(|problem| write!(f, "\n{problem}"))
    }
}

impl std::error::Error for DiagnosticSet {}
