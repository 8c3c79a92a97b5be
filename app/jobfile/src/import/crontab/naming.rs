//! Generates names for imported jobs from a few words of the command and a short hash that makes them unique.
//!
//! A name does not depend on the line number, so reimporting an edited crontab preserves the names of unchanged entries.
//! A name depends on the host, so importing the same crontab from two hosts produces two sets of jobs.

use std::collections::HashMap;

use stagger_model::Team;
use xxhash_rust::xxh3::xxh3_64;

use super::job::ImportedJob;

/// Setup commands, which are skipped when searching for the main command.
pub(super) const SETUP_COMMANDS: &[&str] = &[
    "cd", "test", "[", "[[", "if", "fi", "command", "sleep", "export", "source", ".", "umask",
    "set",
];

/// Keywords, wrappers and interpreters that precede the program name.
pub(super) const WRAPPER_COMMANDS: &[&str] = &[
    "then", "{", "(", "exec", "env", "nice", "ionice", "nohup", "timeout", "flock", "sudo", "doas",
    "chronic", "sh", "bash", "python", "python3", "perl", "php", "ruby", "node",
];

const MAX_WORDS: usize = 3;
const MAX_STEM_BYTES: usize = 48;

pub(super) fn generate_job_names(jobs: &[&ImportedJob], team: &Team, host: &str) -> Vec<String> {
    let build_identity = |job: &ImportedJob| {
        format!("{host}\n{}\n{}", job.user.as_deref().unwrap_or_default(), job.run)
    };
    let mut identity_counts = HashMap::new();
    jobs.iter().for_each(|job| *identity_counts.entry(build_identity(job)).or_insert(0) += 1);

    let mut name_counts = HashMap::new();
    let generate_name = |job: &ImportedJob| {
        // Hash the schedule only if several jobs have the same identity, so that rescheduling a job does not rename it.
        let mut identity = build_identity(job);
        if identity_counts[&identity] > 1 {
            identity += &job.schedule;
        }
        let name = format!(
            "{team}.{}-{:06x}",
            build_name_stem(&job.run),
            xxh3_64(identity.as_bytes()) >> 40
        );
        match *name_counts.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => name,
            occurrence => format!("{name}-{occurrence}"),
        }
    };
    jobs.iter().copied().map(generate_name).collect()
}

fn build_name_stem(command: &str) -> String {
    let command = command.split(" #").next().unwrap_or_default();
    let subcommands = command.split([';', '&', '|']).filter(|subcommand| {
        subcommand
            .split_whitespace()
            .find(|&word| word != "{")
            .is_some_and(|first| !SETUP_COMMANDS.contains(&first))
    });
    let mut candidate_stems = subcommands.map(|subcommand| {
        let words = subcommand.split(['>', '<']).next().unwrap_or_default().split_whitespace();
        let words = words.filter(|word| {
            !word.starts_with('-')
                && !word.contains('=')
                && !word.ends_with(".lock")
                && !word.starts_with("/var/run/")
        });
        let words = words
            .map(|word| word.rsplit('/').next().unwrap_or(word))
            .filter(|word| !WRAPPER_COMMANDS.contains(word));
        let words = words
            .map(|word| word.split('.').next().unwrap_or(word))
            .filter(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()));
        words.take(MAX_WORDS).collect::<Vec<_>>().join("-")
    });
    let words = candidate_stems
        .find(|words| !words.is_empty())
        .unwrap_or_else(|| "job".into())
        .to_ascii_lowercase();
    let mut stem = words
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    stem.truncate(MAX_STEM_BYTES);
    stem.trim_end_matches('-').into()
}
