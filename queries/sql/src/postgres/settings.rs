//! The session settings. Each assignment to a setting is either applied or rejected.

use std::time::Duration;

use super::{SERVER_VERSION, SessionCommand, SessionSettings};
use crate::dialect;

/// The read-only settings, each with its value and the equivalent values that an assignment may use.
const FIXED_SETTINGS: [(&str, &str, &[&str]); 15] = [
    ("bytea_output", "hex", &[]),
    ("client_encoding", "UTF8", &["utf-8", "unicode"]),
    ("datestyle", "ISO, YMD", &["iso", "iso, mdy", "iso, dmy"]),
    ("default_table_access_method", "heap", &[]),
    ("extra_float_digits", "1", &["2", "3"]),
    ("intervalstyle", "postgres", &[]),
    ("max_identifier_length", "63", &[]),
    ("max_index_keys", "32", &[]),
    ("search_path", "public", &["$user, public", "pg_catalog, public", "public, pg_catalog"]),
    ("server_encoding", "UTF8", &[]),
    ("server_version", SERVER_VERSION, &[]),
    ("server_version_num", "160006", &[]),
    ("standard_conforming_strings", "on", &["true"]),
    ("timezone", "UTC", &["etc/utc", "gmt", "local"]),
    ("transaction_read_only", "on", &["true"]),
];

/// Settings that do not affect the results of a read-only session.
const NO_OP_SETTINGS: [&str; 8] = [
    "application_name",
    "client_min_messages",
    "default_transaction_read_only",
    "idle_in_transaction_session_timeout",
    "jit",
    "lock_timeout",
    "row_security",
    "work_mem",
];

/// Parses the assignment of `value` to the setting `name`. `value` must be in lower case.
pub(crate) fn parse_assignment(
    name: &str,
    value: &str,
    is_local: bool,
) -> Result<SessionCommand, String> {
    let name = name.to_lowercase();
    if name == "statement_timeout" {
        return Ok(SessionCommand::SetTimeout { timeout: parse_timeout(value)?, is_local });
    }
    match FIXED_SETTINGS.iter().find(|(fixed_name, ..)| *fixed_name == name) {
        Some((_, fixed_value, equivalents))
            if value != "default"
                && !fixed_value.eq_ignore_ascii_case(value)
                && !equivalents.contains(&value) =>
        {
            let remedy = if name == "timezone" {
                ": convert a timestamp with AT TIME ZONE"
            } else {
                ": remove the assignment"
            };
            Err(format!("{name} is always {fixed_value}, and cannot be set to {value}{remedy}"))
        }
        None if !NO_OP_SETTINGS.contains(&name.as_str()) => {
            Err(format!("the setting {name} is not supported: remove the assignment"))
        }
        _ => Ok(SessionCommand::NoEffect),
    }
}

/// A number without a unit is in milliseconds, and zero means no timeout.
fn parse_timeout(value: &str) -> Result<Option<Duration>, String> {
    let text = match value {
        "default" => "0ms".into(),
        _ if value.ends_with(|last: char| last.is_ascii_digit()) => format!("{value}ms"),
        _ => value.into(),
    };
    let timeout = dialect::parse_duration(&text)
        .ok_or_else(|| format!("invalid value for statement_timeout: {value:?}: expected milliseconds or a duration, such as 5000 or '5s'"))?;
    Ok(Some(timeout).filter(|timeout| !timeout.is_zero()))
}

/// Parses the `options` of a connection string, such as `-c statement_timeout=5s`.
pub(super) fn parse_startup_options(options: &str) -> Result<Vec<SessionCommand>, String> {
    // A backslash escapes a space.
    let options = options.to_lowercase().replace("\\ ", "\0");
    let parse_option = |option: &str| {
        let assignment = option.trim_prefix("-c").trim_prefix("--").split_once('=');
        let (name, value) =
            assignment.ok_or_else(|| format!("invalid entry {option:?} in the connection parameter `options`: expected -c name=value"))?;
        parse_assignment(&name.replace('-', "_"), &value.replace('\0', " "), false)
    };
    options.split_whitespace().filter(|option| *option != "-c").map(parse_option).collect()
}

impl SessionSettings {
    /// Returns the name and the value of every setting that a query can read.
    pub fn list_values(self) -> impl Iterator<Item = (&'static str, String)> {
        let millis = self.statement_timeout.unwrap_or_default().as_millis();
        let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "min"), (1_000, "s"), (1, "ms")];
        let unit = units.into_iter().find(|(size, _)| millis > 0 && millis.is_multiple_of(*size));
        let timeout =
            unit.map_or_else(|| "0".into(), |(size, unit)| format!("{}{unit}", millis / size));
        let isolation = if self.is_repeatable { "repeatable read" } else { "read committed" };
        let variable_settings =
            [("statement_timeout", timeout), ("transaction_isolation", isolation.into())];
        list_fixed_settings().map(|(name, value)| (name, value.into())).chain(variable_settings)
    }
}

pub(crate) fn list_fixed_settings() -> impl Iterator<Item = (&'static str, &'static str)> {
    FIXED_SETTINGS.into_iter().map(|(name, value, _)| (name, value))
}
