//! Detects a line whose columns differ from the expected crontab format, and which would otherwise be imported with a
//! shifted schedule, user or command.

use stagger_model::text::quote_value;

use super::line::CronCommand;
use super::naming::{SETUP_COMMANDS, WRAPPER_COMMANDS};

/// Accounts that commonly own the lines of a system crontab, and that are not also the name of a program.
const SYSTEM_USERS: &[&str] =
    &["root", "www-data", "nobody", "ubuntu", "ec2-user", "centos", "vagrant", "wwwrun"];

/// Common service accounts, which could also be the name of a program.
const SERVICE_USERS: &[&str] =
    &["admin", "apache", "deploy", "jenkins", "mongodb", "oracle", "postgres", "tomcat"];

/// Programs whose first argument is a subcommand or another word, and which could also be the name of an account.
const SUBCOMMAND_PROGRAMS: &[&str] = &[
    "apt",
    "apt-get",
    "aws",
    "borg",
    "bundle",
    "certbot",
    "composer",
    "dbt",
    "dnf",
    "docker",
    "docker-compose",
    "gcloud",
    "git",
    "kubectl",
    "make",
    "mysqldump",
    "npm",
    "pg_dump",
    "podman",
    "psql",
    "rclone",
    "restic",
    "service",
    "systemctl",
    "wp",
    "yarn",
    "yum",
];

/// Programs that commonly take a path as their first argument.
const FILE_COMMANDS: &[&str] = &[
    "cat",
    "chmod",
    "chown",
    "cp",
    "curl",
    "df",
    "du",
    "echo",
    "find",
    "gzip",
    "java",
    "ksh",
    "logrotate",
    "ls",
    "mkdir",
    "mount",
    "mv",
    "rm",
    "rsync",
    "Rscript",
    "run-one",
    "run-parts",
    "scp",
    "tar",
    "touch",
    "umount",
    "wget",
    "zsh",
];

/// Programs that are also common as account names.
const AMBIGUOUS_NAMES: &[&str] = &["node"];

const WEEKDAYS: [&str; 7] = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"];

/// Rejects an anacrontab entry, which has a period, a delay in minutes, an identifier and a command.
pub(super) fn reject_anacron_entry(line: &str) -> Result<(), String> {
    // The third field of a cron schedule has no letters except those of `H`, `L` and `W`.
    let is_identifier =
        |word: &str| word.chars().any(|c| c.is_alphabetic() && !"HLWhlw".contains(c));
    match Vec::from_iter(line.split_whitespace().take(4))[..] {
        [period, delay, identifier, _]
            if (is_number(period) || period.starts_with('@')) && is_number(delay) && is_identifier(identifier) =>
        {
            Err("the line has the columns of an anacrontab (period, delay, identifier, command): write a job with a `schedule` and `catchup: latest`".into())
        }
        _ => Ok(()),
    }
}

/// Rejects a line whose columns are certainly shifted. Returns a warning if they are probably shifted.
pub(super) fn check_columns(command: &CronCommand) -> Result<Option<String>, String> {
    let mut words = command.run.split_whitespace();
    let (program, argument) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let word_after_schedule = command.user.as_deref().unwrap_or(program);
    let quoted_word = quote_value(word_after_schedule);
    if is_schedule_field(word_after_schedule) {
        return Err(format!(
            "{quoted_word} follows the schedule, but is another schedule field: a crontab has no field for seconds or years, so remove that field, or write the job with a six-field `schedule`"
        ));
    }
    match command.user.as_deref() {
        Some(user)
            if !is_user_name(user)
                || is_known_program(user)
                || program.starts_with(['-', '>', '|', '&']) =>
        {
            Err(format!(
                "the user column has {quoted_word}, which is a command: omit --system for a crontab without a user column"
            ))
        }
        Some(user) => {
            let starts_command = program.contains('/') || program == "cd" || program == user;
            Ok((SUBCOMMAND_PROGRAMS.contains(&user) && !starts_command).then(|| {
                format!("{quoted_word} is imported as a user: if it is a program, omit --system")
            }))
        }
        None if SYSTEM_USERS.contains(&program)
            && !argument.is_empty()
            && !argument.starts_with('-') =>
        {
            Err(format!(
                "the command starts with the user name {quoted_word}: pass --system for a crontab with a user column"
            ))
        }
        None => {
            let starts_command = argument.starts_with('/')
                || is_known_program(argument)
                || (SERVICE_USERS.contains(&program)
                    && argument.starts_with(|c: char| c.is_alphabetic() || ".~".contains(c)));
            Ok((is_user_name(program) && !is_known_program(program) && starts_command).then(|| {
                format!(
                    "{quoted_word} is imported as a program: if it is a user name, pass --system"
                )
            }))
        }
    }
}

fn is_number(word: &str) -> bool {
    !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether `word` is a day-of-week or year field.
fn is_schedule_field(word: &str) -> bool {
    let is_value = |value: &str| {
        let value = value.to_ascii_uppercase();
        is_number(value.trim_suffix('L')) || WEEKDAYS.contains(&value.trim_suffix('L'))
    };
    word.starts_with(['*', '?']) || word.split([',', '-', '/', '#']).all(is_value)
}

fn is_user_name(word: &str) -> bool {
    let is_script =
        [".sh", ".py", ".php", ".pl", ".rb"].iter().any(|extension| word.ends_with(extension));
    !is_script
        && word.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && word.chars().all(|c| c.is_alphanumeric() || "_-.@\\$".contains(c))
}

/// Ignores a version suffix, as in `python3.12`.
fn is_known_program(word: &str) -> bool {
    let name = word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let mut programs = [SETUP_COMMANDS, WRAPPER_COMMANDS, FILE_COMMANDS].into_iter().flatten();
    !AMBIGUOUS_NAMES.contains(&name) && programs.any(|&program| program == name || program == word)
}
