//! Reads a team's secrets from the server's file system. They never enter the replicated state.

use std::io;
use std::path::Path;

use stagger_model::Team;
use tokio::io::AsyncReadExt;

use super::REQUEST_TIMEOUT;

/// The longest URL that common HTTP servers accept.
const MAX_SECRET_BYTES: usize = 8 * 1024;

/// Neither a team's nor a secret's name can contain `/` or `.`, so the file is in the team's directory.
pub(super) async fn read_secret(
    directory: Option<&Path>,
    team: &Team,
    name: &str,
) -> Result<String, String> {
    let directory =
        directory.ok_or("no directory of secrets is set: start the servers with --secrets-dir")?;
    let path = directory.join(team.as_str()).join(name);
    let result = tokio::time::timeout(REQUEST_TIMEOUT, read_trimmed_text(&path)).await;
    (result.map_err(io::Error::from).flatten())
        .map_err(|error| format!("cannot read {}: {error}", path.display()))
}

async fn read_trimmed_text(path: &Path) -> io::Result<String> {
    // Opening a named pipe would block a thread.
    if !tokio::fs::metadata(path).await?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let (file, mut text) = (tokio::fs::File::open(path).await?, String::new());
    if file.take(MAX_SECRET_BYTES as u64 + 1).read_to_string(&mut text).await? > MAX_SECRET_BYTES {
        return Err(io::Error::other(format!("it exceeds the limit of {MAX_SECRET_BYTES} bytes")));
    }
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn reads_trimmed_secret_of_own_team_within_size_limit() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::create_dir(directory.path().join("a")).unwrap();
        let longest = "x".repeat(MAX_SECRET_BYTES);
        for (team, text, expected) in [
            ("a", "\u{feff}key\r\n", Some("key")),
            ("b", "key", None),
            ("a", &longest, Some(&longest)),
            ("a", &format!("{longest}x"), None),
        ] {
            std::fs::write(directory.path().join("a/PAGER"), text).unwrap();
            let result = read_secret(Some(directory.path()), &team.parse().unwrap(), "PAGER").await;
            assert_eq!(result.as_deref().ok(), expected);
        }
    }
}
