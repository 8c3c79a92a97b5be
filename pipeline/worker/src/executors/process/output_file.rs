//! The temporary file whose path is passed to the task in `STAGGER_OUTPUT`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;
use nix::unistd::Uid;
use stagger_model::TaskOutput;
use stagger_model::text::quote_value;
use tempfile::TempPath;

use super::redactor::MIN_DISTINCTIVE_BYTES;
use super::secrets::{INHERITED_CREDENTIALS, ProtectedVariable, create_redactor, split_secret};
use crate::task_output::parse_task_output;

/// How many times the secret check decodes JSON within a value. Programs nest it once or twice, and each level costs one pass.
const MAX_ENCODING_DEPTH: u8 = 3;

/// A task's output file, which is deleted on drop.
pub(super) struct OutputFile {
    path: TempPath,
    owner: Uid,
}

impl OutputFile {
    /// Creates the file in `/dev/shm` unless another task reads the output (`is_needed`). tmpfs reduces the cost of a short
    /// task by 10%. A needed file uses the default temporary directory, because logind deletes a user's files in
    /// `/dev/shm` at logout.
    pub fn create_temporary_file(owner: Uid, is_needed: bool) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("stagger-output-");
        let in_memory_file = (!is_needed).then(|| builder.tempfile_in("/dev/shm").ok()).flatten();
        let file = in_memory_file.map_or_else(|| builder.tempfile(), Ok)?;
        if Uid::effective().is_root() && !owner.is_root() {
            std::os::unix::fs::fchown(&file, Some(owner.as_raw()), None)?;
        }
        Ok(Self { path: file.into_temp_path(), owner })
    }

    pub fn get_path(&self) -> &Path {
        &self.path
    }

    /// Reads and parses the file. Returns `None` if the file is empty or missing. `secrets` has the names and values of the task's secrets.
    pub fn read_output(&self, secrets: &[(String, String)]) -> Option<Result<TaskOutput, String>> {
        // Fast path: most tasks write no output, and one `lstat` call detects that.
        if self
            .path
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0)
        {
            return None;
        }
        match self.read_bytes() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => Some(Err(error.to_string())),
            Ok(bytes) => Some(parse_output(&bytes, secrets, &INHERITED_CREDENTIALS)),
        }
    }

    /// Reads the file only if it is a regular file owned by `owner`. The task could have replaced it with a link to a file
    /// that only the worker may read.
    fn read_bytes(&self) -> io::Result<Vec<u8>> {
        let file = File::options()
            .read(true)
            .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
            .open(&self.path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.uid() != self.owner.as_raw() {
            return Err(io::Error::other(format!(
                "{} is no longer a regular file owned by the task's user (uid {})",
                self.path.display(),
                self.owner
            )));
        }
        let mut bytes = Vec::new();
        file.take(TaskOutput::MAX_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    }
}

fn parse_output(
    bytes: &[u8],
    secrets: &[(String, String)],
    inherited_credentials: &[ProtectedVariable],
) -> Result<TaskOutput, String> {
    let output: TaskOutput = match std::str::from_utf8(bytes) {
        Ok(text) => parse_task_output(text)?,
        // `read_bytes` may have truncated an oversized file within a multi-byte character.
        Err(_) if bytes.len() > TaskOutput::MAX_BYTES => {
            return Err(format!(
                "the STAGGER_OUTPUT file is at least {} bytes, which exceeds the size limit of {} bytes: write fewer bytes",
                bytes.len(),
                TaskOutput::MAX_BYTES
            ));
        }
        Err(error) => {
            let mut preceding_lines = bytes[..error.valid_up_to()].rsplit(|&byte| byte == b'\n');
            let line_prefix = preceding_lines.next().unwrap_or_default();
            return Err(format!(
                "line {} is not valid UTF-8 at byte {:#04x}, after {}: encode the output as UTF-8",
                preceding_lines.count() + 1,
                bytes[error.valid_up_to()],
                quote_value(&create_redactor(secrets).redact_text(line_prefix))
            ));
        }
    };
    let declared_secrets = Vec::from_iter(secrets.iter().map(ProtectedVariable::from_secret));
    let variables = Vec::from_iter(declared_secrets.iter().chain(inherited_credentials));
    // The output is rejected instead of masked, because the downstream task would receive a corrupted value.
    match (!variables.is_empty()).then(|| find_secret(&output, &variables, secrets)).flatten() {
        None => Ok(output),
        Some((location, (ProtectedVariable { name, is_inherited, .. }, part))) => Err(format!(
            "the file contains a secret: {location} has {part} {name}: remove it from STAGGER_OUTPUT, and declare {name} in the downstream task's `secrets`{}",
            if *is_inherited {
                ", or rename the worker's variable if it is not a credential"
            } else {
                ""
            }
        )),
    }
}

/// A variable, and a description of the part of it that an output contains.
type Disclosure<'a> = (&'a ProtectedVariable, &'static str);

/// Returns the first disclosure in `output`, with its location.
fn find_secret<'a>(
    output: &TaskOutput,
    variables: &[&'a ProtectedVariable],
    secrets: &[(String, String)],
) -> Option<(String, Disclosure<'a>)> {
    // `text` starts with `key`, and is redacted as a whole, because a secret can contain `=`.
    let quote_key = |key: &str, text: &str| {
        let is_public = create_redactor(secrets).redact_text(text).starts_with(key);
        quote_value(if is_public { key } else { "***" }).to_string()
    };
    let in_scalar = output.iter_json_scalars().find_map(|(key, scalar)| {
        let disclosure = find_disclosure(&scalar, &scalar, variables, MAX_ENCODING_DEPTH)?;
        Some((format!("key {}", quote_key(&key, &key)), disclosure))
    });
    in_scalar.or_else(|| {
        output.as_str().lines().zip(1..).find_map(|(line, line_number)| {
            let pair = line.split_once('=').filter(|_| !output.is_json());
            let value = pair.map_or("", |(_, value)| value);
            let disclosure = find_disclosure(line, value, variables, MAX_ENCODING_DEPTH)?;
            let key =
                pair.map_or_default(|(key, _)| format!(", with key {},", quote_key(key, line)));
            Some((format!("line {line_number}{key}"), disclosure))
        })
    })
}

/// Searches `text`, which contains `value`. If `value` is JSON with escape sequences, also searches its decoded strings.
fn find_disclosure<'a>(
    text: &str,
    value: &str,
    variables: &[&'a ProtectedVariable],
    remaining_depth: u8,
) -> Option<Disclosure<'a>> {
    let is_disclosed = |secret: &str| {
        value.lines().any(|line| line.trim() == secret)
            || (secret.len() >= MIN_DISTINCTIVE_BYTES && text.contains(secret))
    };
    let disclosure = variables.iter().find_map(|&variable| {
        if variable.secret.iter().flat_map(|secret| split_secret(secret)).any(is_disclosed) {
            return Some((variable, "the value of"));
        }
        let mut passwords = variable.url_passwords.iter();
        passwords
            .any(|password| password.is_disclosed_by(text))
            .then_some((variable, "the password in"))
    });
    disclosure.or_else(|| {
        let remaining_depth = remaining_depth.checked_sub(1).filter(|_| value.contains('\\'))?;
        let nested_output = TaskOutput::parse_file(&format!(r#"{{"value":{value}}}"#)).ok()?;
        let mut scalars = nested_output.iter_json_scalars();
        scalars
            .find_map(|(_, scalar)| find_disclosure(&scalar, &scalar, variables, remaining_depth))
    })
}

#[cfg(test)]
mod tests {
    use super::super::secrets::find_inherited_credentials;
    use super::*;

    fn parse_with_secrets(bytes: &[u8]) -> Result<TaskOutput, String> {
        let secrets = [
            ("DB_PORT", "5432"),
            ("API_KEY", "c2VjcmV0cw=="),
            ("DB_URL", "pg://app:c2Vj%40word@db"),
            ("TEST_URL", "pg://postgres:postgres@db"),
        ];
        parse_output(bytes, &secrets.map(|(name, value)| (name.into(), value.into())), &[])
    }

    fn parse_with_inherited_variables(text: &str) -> Result<TaskOutput, String> {
        let variables = [
            ("PGPASSWORD", "correct-horse"),
            ("SALES_API_KEY", "battery-staple"),
            ("BILLING_KEY", "live_0a1b2c3d4e5f6a7b8c9d"),
            ("DATABASE_URL", "pg://app:url-password@db?sort_key=created_at"),
            ("PARTITION_KEY", "20270108T020000Z"),
            ("TENANT_KEY", "550e8400-e29b-41d4-a716-446655440000"),
            ("S3_OBJECT_KEY", "exports/2027/01/orders.csv"),
            ("SHORT_TOKEN", "1234567"),
            ("POSTGRES_PASSWORD", "postgres"),
            ("MINIO_ROOT_USER", "minioadmin"),
            ("MINIO_ROOT_PASSWORD", "minioadmin"),
        ];
        let variables = variables.map(|(name, value)| (name.into(), value.into()));
        parse_output(text.as_bytes(), &[], &find_inherited_credentials(&variables))
    }

    #[test]
    fn rejects_inherited_credentials() {
        for (text, expected) in [
            ("a=correct-horse", "has the value of PGPASSWORD"),
            ("a=Bearer battery-staple", "has the value of SALES_API_KEY"),
            ("a=live_0a1b2c3d4e5f6a7b8c9d", "has the value of BILLING_KEY"),
            ("a=pg://app:url-password@replica", "has the password in DATABASE_URL"),
        ] {
            let error = parse_with_inherited_variables(text).unwrap_err();
            assert!(error.contains(expected) && error.contains("or rename"), "{error}");
        }
    }

    #[test]
    fn accepts_inherited_values_that_are_not_credentials() {
        for text in [
            "partition=20270108T020000Z",
            "tenant=550e8400-e29b-41d4-a716-446655440000",
            "path=s3://bucket/exports/2027/01/orders.csv",
            "order=sort_key=created_at",
            "rows=1234567",
            "engine=postgres",
            "owner=minioadmin",
        ] {
            assert_eq!(parse_with_inherited_variables(text).unwrap().as_str(), text);
        }
    }

    #[test]
    fn accepts_short_secret_inside_longer_value() {
        assert_eq!(parse_with_secrets(b"rows=154321\n").unwrap().as_str(), "rows=154321\n");
    }

    #[test]
    fn accepts_user_name_that_equals_password() {
        assert_eq!(parse_with_secrets(b"user=postgres").unwrap().as_str(), "user=postgres");
    }

    #[test]
    fn rejects_secret_in_escaped_json() {
        let secrets =
            [("QUOTED", "pa\"ss/wörd"), ("PIN", "5432"), ("PEM", "first-line\nsecond-line")];
        let secrets = secrets.map(|(name, value)| (name.into(), value.into()));
        for (text, expected) in [
            (r#"{"a": "x pa\"ss\/w\u00f6rd"}"#, "key `a` has the value of QUOTED"),
            (r#"{"a": 1, "b": [{"pin": 5432}]}"#, "key `b` has the value of PIN"),
            (r#"{"a": "first\u002dline\nother"}"#, "key `a` has the value of PEM"),
            (r#"{"a": "{\"b\": \"pa\\\"ss/wörd\"}"}"#, "key `a` has the value of QUOTED"),
            (r#"a={"b": "pa\"ss/wörd"}"#, "line 1, with key `a`, has the value of QUOTED"),
            (r#"{"first-line": 1}"#, "line 1 has the value of PEM"),
        ] {
            let error = parse_output(text.as_bytes(), &secrets, &[]).unwrap_err();
            assert!(error.contains(expected), "{text}: {error}");
        }
        assert!(parse_output(br#"{"rows": 154321, "a": "b\nc"}"#, &secrets, &[]).is_ok());
    }

    #[test]
    fn identifies_rejected_line_without_disclosing_secret() {
        for (bytes, expected) in [
            (&b"a=1\nport=5432"[..], "line 2, with key `port`, has the value of DB_PORT"),
            (b"url=https://a/c2VjcmV0cw==/b", "line 1, with key `url`, has the value of API_KEY"),
            (b"a=x c2Vj@word", "line 1, with key `a`, has the password in DB_URL"),
            (b"a=pg://postgres:postgres@replica", "has the password in TEST_URL"),
            (b"c2VjcmV0cw==", "line 1, with key `***`, has the value of API_KEY"),
            (
                b"a=1\n\nf=c2VjcmV0cw== caf\xe9",
                "line 3 is not valid UTF-8 at byte 0xe9, after `f=*** caf`",
            ),
        ] {
            let error = parse_with_secrets(bytes).unwrap_err();
            assert!(error.contains(expected) && !error.contains("c2Vj"), "{error}");
        }
    }
}
