//! Reads a task's secrets on the worker, and determines which values to mask.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;

use nix::fcntl::OFlag;
use stagger_model::SecretSource;

use super::redactor::{MIN_DISTINCTIVE_BYTES, MaskPattern, SecretRedactor};
use super::url_passwords::{UrlPassword, find_url_passwords};

const MAX_FILE_BYTES: u64 = 64 * 1024;
/// Shorter lines of a multi-line secret are treated as punctuation and are not masked.
const MIN_LINE_BYTES: usize = 4;

const CREDENTIAL_SUFFIXES: [&str; 5] = ["PASSWORD", "PASSWD", "SECRET", "TOKEN", "_KEY"];
/// The words that distinguish a name such as `API_KEY` from a name such as `PARTITION_KEY`.
const CREDENTIAL_KEY_WORDS: [&str; 8] =
    ["ACCESS", "API", "AUTH", "ENCRYPTION", "MASTER", "PRIVATE", "SECRET", "SIGNING"];
/// This many consecutive letters and digits indicate a generated key. Words, timestamps and the groups of a UUID are shorter.
const MIN_GENERATED_KEY_BYTES: usize = 20;

/// The parts of a variable's value that a task's output must not contain.
pub(super) struct ProtectedVariable {
    pub name: String,
    /// The whole value, if it is a credential.
    pub secret: Option<String>,
    pub url_passwords: Vec<UrlPassword>,
    pub is_inherited: bool,
}

impl ProtectedVariable {
    pub fn from_secret((name, value): &(String, String)) -> Self {
        Self {
            name: name.clone(),
            secret: Some(value.clone()),
            url_passwords: find_url_passwords(value, is_credential_name),
            is_inherited: false,
        }
    }
}

/// The credentials in the worker's environment, which tasks inherit.
pub(super) static INHERITED_CREDENTIALS: LazyLock<Vec<ProtectedVariable>> =
    LazyLock::new(|| find_inherited_credentials(&Vec::from_iter(iter_worker_variables())));

fn iter_worker_variables() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Selects fewer values than [`create_redactor`] does, because a false positive fails an attempt instead of masking a word.
pub(super) fn find_inherited_credentials(variables: &[(String, String)]) -> Vec<ProtectedVariable> {
    // In `POSTGRES_PASSWORD=postgres`, the value is a name that outputs contain for other reasons.
    let is_public_name = |name: &str, value: &str| {
        name.to_ascii_uppercase().contains(&value.to_ascii_uppercase())
            || variables.iter().any(|(other_name, other_value)| {
                other_value == value
                    && (other_name.ends_with("USER") || other_name.ends_with("USERNAME"))
            })
    };
    let credentials = variables.iter().map(|(name, value)| {
        let mut words = value.split(|character: char| !character.is_ascii_alphanumeric());
        let is_generated = words.any(|word| word.len() >= MIN_GENERATED_KEY_BYTES);
        let is_secret = value.len() >= MIN_DISTINCTIVE_BYTES
            && (is_unambiguous_credential_name(name) || (is_credential_name(name) && is_generated))
            && !is_public_name(name, value);
        ProtectedVariable {
            name: name.clone(),
            secret: is_secret.then(|| value.clone()),
            url_passwords: find_url_passwords(value, is_unambiguous_credential_name),
            is_inherited: true,
        }
    });
    credentials
        .filter(|variable| variable.secret.is_some() || !variable.url_passwords.is_empty())
        .collect()
}

/// Returns the name and value of each secret in `sources`. The error string becomes the attempt's `reason`.
pub(super) fn read_secrets(
    sources: &BTreeMap<String, SecretSource>,
) -> Result<Vec<(String, String)>, String> {
    let read_secret = |(name, source): (&String, &SecretSource)| {
        let value = match source {
            SecretSource::File(path) => {
                read_file(path).map_err(|error| format!("file {path}: {error}"))
            }
            SecretSource::Variable(variable_name) => {
                std::env::var(&**variable_name).map_err(|_| {
                    format!("environment variable {variable_name} is not set on the worker")
                })
            }
        };
        let value = value.map_err(|reason| format!("cannot read secret {name}: {reason}"))?;
        Ok((name.clone(), value.trim_end_matches(['\r', '\n']).into()))
    };
    sources.iter().map(read_secret).collect()
}

/// Creates the redactor for a task's `secrets`, and for the credentials in the worker's environment. Tasks inherit that
/// environment, so a task that runs `env` would write them to its log.
pub(super) fn create_redactor(secrets: &[(String, String)]) -> SecretRedactor {
    static INHERITED_PATTERNS: LazyLock<Vec<MaskPattern>> = LazyLock::new(|| {
        let patterns = iter_worker_variables().flat_map(|(name, value)| {
            build_patterns(
                &value,
                value.len() >= MIN_DISTINCTIVE_BYTES && is_credential_name(&name),
            )
        });
        patterns.collect()
    });
    let patterns = secrets.iter().flat_map(|(_, value)| build_patterns(value, true));
    SecretRedactor::new(patterns.chain(INHERITED_PATTERNS.iter().cloned()))
}

/// Returns the patterns for the URL passwords in `value`, and for `value` itself if `is_secret`.
fn build_patterns(value: &str, is_secret: bool) -> Vec<MaskPattern> {
    let passwords = find_url_passwords(value, is_credential_name);
    let mut patterns = Vec::from_iter(passwords.iter().map(UrlPassword::to_mask_pattern));
    if is_secret {
        patterns.extend(split_secret(value).map(MaskPattern::from_secret));
    }
    patterns
}

/// Splits a multi-line secret into lines, because programs may indent it.
pub(super) fn split_secret(value: &str) -> impl Iterator<Item = &str> {
    let min_length = if value.contains('\n') { MIN_LINE_BYTES } else { 1 };
    value.lines().map(str::trim).filter(move |line| line.len() >= min_length)
}

fn is_credential_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    CREDENTIAL_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

fn is_unambiguous_credential_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    match name.strip_suffix("_KEY") {
        Some(prefix) => prefix.split('_').any(|word| CREDENTIAL_KEY_WORDS.contains(&word)),
        None => is_credential_name(&name),
    }
}

/// Reads the regular file at `path`, without its byte order mark. Opens it with `O_NONBLOCK`, so that a FIFO causes an error instead of blocking.
fn read_file(path: &str) -> io::Result<String> {
    let file = File::options().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?;
    match file.metadata()? {
        metadata if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES => {
            let text = io::read_to_string(file.take(MAX_FILE_BYTES))?;
            Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).into())
        }
        metadata if metadata.is_file() => Err(io::Error::other(format!(
            "the file is {} bytes, which exceeds the limit of {MAX_FILE_BYTES} bytes",
            metadata.len()
        ))),
        _ => Err(io::Error::other(format!(
            "not a regular file: expected a regular file of at most {MAX_FILE_BYTES} bytes"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strips_byte_order_mark_and_line_ending_from_secret_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "\u{feff}hunter2\r\n").unwrap();
        let source = SecretSource::File(file.path().to_str().unwrap().into());
        let secrets = read_secrets(&[("NAME".into(), source)].into());
        assert_eq!(secrets, Ok(vec![("NAME".into(), "hunter2".into())]));
    }

    #[test]
    fn masks_each_line_of_secret_and_password_of_secret_url() {
        let secrets = ["{\nkey-line\n}", "postgres://app:url-password@db"];
        let redactor = create_redactor(&secrets.map(|value| ("NAME".into(), value.into())));
        assert_eq!(redactor.redact_text("{\n  key-line\n} url-password"), "{\n  ***\n} ***");
    }
}
