//! The temporary file from which an interpreter reads an inline script that has a `#!` line.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::PathBuf;

use nix::unistd::Uid;
use tempfile::TempDir;

/// The file is deleted on drop. It has a directory of its own, because Python imports modules from a script's directory, and
/// other users can write to the shared temporary directory.
pub(super) struct ScriptFile(TempDir);

impl ScriptFile {
    /// Only `owner` can read the file. It is not executable, so a `noexec` mount does not affect it.
    pub fn create_temporary_file(script: &str, owner: Uid) -> io::Result<Self> {
        let script_file = Self(TempDir::with_prefix("stagger-script-")?);
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o400)
            .open(script_file.get_path())?;
        file.write_all(script.as_bytes())?;
        fchown(&file, Some(owner.as_raw()), None)?;
        std::fs::set_permissions(&script_file.0, Permissions::from_mode(0o755))?;
        Ok(script_file)
    }

    pub fn get_path(&self) -> PathBuf {
        self.0.path().join("script")
    }
}
