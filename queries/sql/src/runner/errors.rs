//! Converts DataFusion's errors to messages and SQLSTATE codes.

use datafusion::error::DataFusionError;
use stagger_history::scan::LostHistoryFile;

const UNDEFINED_FILE: &str = "58P01";
const UNSUPPORTED: &str = "0A000";
const UNSUPPORTED_SUBQUERY: &str = "the subquery has a correlation or a position in the query that is not supported: rewrite the subquery as a join or with a window function";

/// Each entry is a substring of an error message, its SQLSTATE, and an optional message that replaces DataFusion's plan dump.
const KNOWN_ERRORS: [(&str, &str, Option<&str>); 15] = [
    (
        "logical expression WindowFunction",
        "42P20",
        Some(
            "a window function cannot be in WHERE or GROUP BY: compute the window function in a subquery",
        ),
    ),
    ("logical expression Exists", UNSUPPORTED, Some(UNSUPPORTED_SUBQUERY)),
    ("logical expression InSubquery", UNSUPPORTED, Some(UNSUPPORTED_SUBQUERY)),
    ("logical expression OuterReferenceColumn", UNSUPPORTED, Some(UNSUPPORTED_SUBQUERY)),
    ("logical expression ScalarSubquery", UNSUPPORTED, Some(UNSUPPORTED_SUBQUERY)),
    ("__correlated_sq", UNSUPPORTED, Some(UNSUPPORTED_SUBQUERY)),
    ("null_aware anti join", UNSUPPORTED, Some(UNSUPPORTED_SUBQUERY)),
    (
        "Too many columns!",
        UNSUPPORTED,
        Some(
            "IN (SELECT ...) must select exactly one column, but selects more than one: use EXISTS",
        ),
    ),
    ("ivide by zero", "22012", Some("division by zero")),
    ("division by zero", "22012", None),
    ("No field named", "42703", None),
    ("Invalid function", "42883", None),
    ("GROUP BY clause", "42803", None),
    ("table 'stagger.", "42P01", None),
    ("Cannot cast string", "22P02", None),
];

/// Returns the message and the SQLSTATE.
pub(super) fn describe_error(error: &DataFusionError) -> (String, &'static str) {
    if let Some(lost_file) = LostHistoryFile::from_error(error) {
        return (lost_file.to_string(), UNDEFINED_FILE);
    }
    let cause = error.find_root();
    let message = cause.message().replace("While expanding wildcard, ", "");
    let known_error = KNOWN_ERRORS.iter().find(|(text, ..)| message.contains(text));
    match (cause, known_error) {
        (DataFusionError::SQL(syntax_error, _), _) => (syntax_error.to_string(), "42601"),
        (_, Some((_, sql_state, replacement))) => {
            (replacement.map_or(message, Into::into), sql_state)
        }
        (DataFusionError::NotImplemented(_), _) if !message.contains("support") => {
            (format!("not supported: {message}"), UNSUPPORTED)
        }
        (DataFusionError::NotImplemented(_), _) => (message, UNSUPPORTED),
        _ => (message, "42000"),
    }
}
