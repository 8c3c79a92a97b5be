//! The file whose path is passed to the task in `STAGGER_INPUTS_FILE`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::unistd::Uid;
use stagger_model::inputs::InputsFile;
use tempfile::TempPath;

use crate::task_files::{EMPTY_INPUTS, TaskFileDirectory};

pub(super) enum LocalInputsFile {
    /// A read-only file in the worker's data directory.
    Shared(PathBuf),
    /// A copy for one attempt, which is deleted on drop.
    Private(TempPath),
}

impl LocalInputsFile {
    /// Writes no file for empty or large inputs, unless `owner` is another user, who cannot enter the data directory.
    pub fn from_source(
        source: Option<&InputsFile>,
        owner: Uid,
        files: &TaskFileDirectory,
    ) -> io::Result<Self> {
        let is_worker_user = owner == Uid::effective();
        match source {
            Some(InputsFile::Path(path)) if is_worker_user => {
                return Ok(Self::Shared(PathBuf::from(&**path)));
            }
            // If the data directory is full, the task gets a copy.
            None if is_worker_user && let Ok(path) = files.ensure_empty_inputs_file() => {
                return Ok(Self::Shared(path));
            }
            _ => {}
        }
        let mut file = tempfile::NamedTempFile::with_prefix("stagger-inputs-")?;
        match source {
            None => file.write_all(EMPTY_INPUTS.as_bytes())?,
            Some(InputsFile::Json(json)) => file.write_all(json.as_bytes())?,
            Some(InputsFile::Path(path)) => {
                io::copy(&mut File::open(&**path)?, file.as_file_mut())?;
            }
            Some(InputsFile::Deferred { .. }) => {
                return Err(io::Error::other("the worker has not downloaded the inputs"));
            }
        }
        if !is_worker_user {
            std::os::unix::fs::fchown(&file, Some(owner.as_raw()), None)?;
        }
        Ok(Self::Private(file.into_temp_path()))
    }

    pub fn get_path(&self) -> &Path {
        match self {
            Self::Shared(path) => path,
            Self::Private(path) => path,
        }
    }
}
