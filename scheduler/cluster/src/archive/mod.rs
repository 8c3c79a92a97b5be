//! External storage for copies of snapshots, history, blobs and task logs. A backup has the same layout.

mod blobs;
mod calls;
mod leader;
mod logs;
mod owner;
mod referenced_file;
mod retention;
mod snapshot_verification;
mod snapshots;
mod verification;

use std::fmt::Display;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreScheme};

pub(crate) use leader::{run_archive_loop, verify_initial_log};
pub use referenced_file::ReferencedFile;

/// Each file is transferred in one request. This timeout allows the largest history file at 1 Mbit/s.
const REQUEST_TIMEOUT: &str = "10m";

/// The variables that select a profile in `~/.aws`, which `object_store` does not read.
const AWS_PROFILE_VARIABLES: [&str; 2] = ["AWS_PROFILE", "AWS_DEFAULT_PROFILE"];

#[derive(Debug, thiserror::Error)]
#[error("cannot use the archive at {location}: {cause}")]
pub struct ArchiveError {
    location: String,
    cause: String,
}

#[derive(Clone)]
pub struct ArchiveStore {
    store: Arc<dyn ObjectStore>,
    location: String,
    directory: Option<PathBuf>,
    calls: Arc<calls::CallTracker>,
    /// The age at which the leader deletes an archived task log.
    max_log_age: Duration,
}

impl ArchiveStore {
    /// `location` is a directory, or a `file:`, `s3:`, `gs:` or `az:` URL. Credentials are read from each cloud provider's
    /// standard environment variables.
    pub fn open_location(location: &str) -> Result<Self, ArchiveError> {
        Self::from_location(location, false)
    }

    /// Opens the archive, and first creates the directory if `location` is a local path.
    pub fn create_location(location: &str) -> Result<Self, ArchiveError> {
        Self::from_location(location, true)
    }

    fn from_location(location: &str, is_for_writing: bool) -> Result<Self, ArchiveError> {
        let open_store = || -> Result<(Arc<dyn ObjectStore>, _), Box<dyn std::error::Error>> {
            let directory = match reqwest::Url::parse(location) {
                Ok(url) if url.scheme() == "file" => {
                    url.to_file_path().map_err(|()| "the file URL is not a valid directory path")?
                }
                Ok(url) => {
                    reject_aws_profile(&url)?;
                    let (store, prefix) = object_store::parse_url_opts(&url, get_store_options())?;
                    return Ok((Arc::new(PrefixStore::new(store, prefix)), None));
                }
                Err(_) => location.into(),
            };
            if is_for_writing {
                std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
            } else if !directory.try_exists()? {
                return Err("the directory does not exist: pass the location that was given to `stagger backup` or to a server's --archive, and check that it is mounted".into());
            }
            Ok((Arc::new(LocalFileSystem::new_with_prefix(&directory)?), Some(directory)))
        };
        let (store, directory) = open_store().map_err(|cause| ArchiveError {
            location: location.into(),
            cause: cause.to_string(),
        })?;
        Ok(Self {
            store,
            location: location.into(),
            directory,
            calls: Arc::default(),
            max_log_age: Duration::MAX,
        })
    }

    pub fn with_max_log_age(self, max_log_age: Duration) -> Self {
        Self { max_log_age, ..self }
    }

    pub(crate) fn create_error(&self, cause: impl Display) -> ArchiveError {
        ArchiveError { location: self.location.clone(), cause: cause.to_string() }
    }

    /// Returns the directory of the history files, or `None` for a remote archive.
    pub fn get_history_directory(&self) -> Option<PathBuf> {
        self.directory.as_ref().map(|directory| directory.join("history"))
    }
}

/// Without this check, the client would ignore the profile and use the machine's identity, which may belong to another account.
fn reject_aws_profile(url: &reqwest::Url) -> Result<(), String> {
    let is_s3 = matches!(ObjectStoreScheme::parse(url), Ok((ObjectStoreScheme::AmazonS3, _)));
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    match AWS_PROFILE_VARIABLES.into_iter().find(is_set) {
        Some(name) if is_s3 => Err(format!(
            "{name} is set, but Stagger does not read AWS profiles: export the profile's keys with `aws configure export-credentials --format env`, and unset {name}"
        )),
        _ => Ok(()),
    }
}

/// Returns the default timeout option, followed by the cloud providers' environment variables, which may override it.
fn get_store_options() -> impl Iterator<Item = (String, String)> {
    let variables = std::env::vars().map(|(name, value)| (name.to_ascii_lowercase(), value));
    let is_cloud_variable = |(name, _): &(String, String)| {
        ["aws_", "google_", "azure_", "identity_endpoint"]
            .iter()
            .any(|prefix| name.starts_with(prefix))
    };
    [("timeout".into(), REQUEST_TIMEOUT.into())]
        .into_iter()
        .chain(variables.filter(is_cloud_variable))
}
