//! Parser for a single crontab line.

use super::columns::reject_anacron_entry;
use super::cutover::strip_cutover_guard;

const FIELD_SEPARATORS: [char; 2] = [' ', '\t'];

pub(super) enum CrontabLine<'a> {
    Blank,
    Assignment(&'a str, &'a str),
    Command(CronCommand),
}

pub(super) struct CronCommand {
    /// The byte offset of the command in the line. The command includes any guard from an earlier cutover.
    pub command_offset: usize,
    pub schedule: String,
    pub user: Option<String>,
    pub run: String,
    pub stdin: Option<String>,
    /// OpenBSD's `-s` flag, which prevents concurrent runs of the command.
    pub is_single_instance: bool,
}

pub(super) fn parse_line(raw_line: &str, has_user: bool) -> Result<CrontabLine<'_>, String> {
    if raw_line.trim_end().contains('\r') {
        return Err("the crontab has CR line endings: convert them to LF".into());
    }
    let line = raw_line.trim_start();
    if line.is_empty() || line.starts_with('#') {
        return Ok(CrontabLine::Blank);
    }
    if line.contains('\0') {
        return Err("the crontab line contains a NUL character: remove the character".into());
    }
    if let Some((name, value)) =
        line.split_once('=').map(|(name, value)| (name.trim_end(), value.trim()))
        && !strip_quotes(name).is_empty()
        && !name.contains(FIELD_SEPARATORS)
    {
        return Ok(CrontabLine::Assignment(strip_quotes(name), strip_quotes(value)));
    }

    reject_anacron_entry(line)?;

    // A leading dash only disables syslog logging for the entry.
    let mut rest = line.strip_prefix('-').unwrap_or(line);
    let field_count = if rest.starts_with('@') { 1 } else { 5 };
    let mut read_field = || {
        let (field, remainder) = rest
            .split_once(FIELD_SEPARATORS)
            .ok_or("the crontab line has too few fields: expected NAME=value, or a schedule (5 fields or a macro), a user in a system crontab, and a command")?;
        rest = remainder.trim_start_matches(FIELD_SEPARATORS);
        Ok(field)
    };
    let schedule =
        (0..field_count).map(|_| read_field()).collect::<Result<Vec<_>, &str>>()?.join(" ");
    let user = has_user.then(read_field).transpose()?.map(Into::into);

    // `-n` and `-q` only suppress mail and syslog output, so they are ignored.
    let mut is_single_instance = false;
    while let Some((flags, remainder)) =
        rest.strip_prefix('-').and_then(|rest| rest.split_once(FIELD_SEPARATORS))
        && flags.chars().all(|flag| "nqs".contains(flag))
    {
        is_single_instance |= flags.contains('s');
        rest = remainder.trim_start_matches(FIELD_SEPARATORS);
    }
    let command_offset = raw_line.len() - rest.len();
    match split_at_percent(strip_cutover_guard(rest)) {
        (run, _) if run.is_empty() => Err(
            "the crontab line has no command: add a command after the schedule, before any unescaped `%`".into(),
        ),
        (run, stdin) => Ok(CrontabLine::Command(CronCommand {
            command_offset,
            schedule,
            user,
            run,
            stdin,
            is_single_instance,
        })),
    }
}

fn strip_quotes(text: &str) -> &str {
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}

/// Splits `text` into the command and its stdin at the first unescaped `%`. Each later unescaped `%` becomes a newline.
fn split_at_percent(text: &str) -> (String, Option<String>) {
    let mut lines = vec![String::new()];
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        let line = lines.last_mut().expect("lines is initialized with one element");
        match character {
            '%' => lines.push(String::new()),
            '\\' => match characters.next() {
                Some('%') => line.push('%'),
                other => line.extend(['\\'].into_iter().chain(other)),
            },
            other => line.push(other),
        }
    }
    let mut input = lines[1..].join("\n");
    if !input.is_empty() && !input.ends_with('\n') {
        input.push('\n');
    }
    (lines[0].trim_end().into(), Some(input).filter(|input| !input.is_empty()))
}
