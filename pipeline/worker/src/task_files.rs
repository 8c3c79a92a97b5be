//! The files in which the worker and its task runners exchange inputs and outputs that do not fit in a message.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use stagger_model::TaskOutput;
use stagger_model::work::{AttemptId, AttemptKey, AttemptStep};
use tempfile::TempPath;

/// The contents of `STAGGER_INPUTS_FILE` for a task without inputs.
pub(crate) const EMPTY_INPUTS: &str = "{}";

#[derive(Clone)]
pub(crate) struct TaskFileDirectory(PathBuf);

impl TaskFileDirectory {
    pub fn from_data_directory(data_directory: &Path) -> Self {
        Self(data_directory.join("task-files"))
    }

    /// Deletes the files of the previous worker.
    pub fn remove_files(&self) {
        fs::remove_dir_all(&self.0).ok();
    }

    /// Creates a read-only file, which is deleted on drop.
    pub fn create_file(&self, contents: &str) -> io::Result<TempPath> {
        fs::create_dir_all(&self.0)?;
        let mut builder = tempfile::Builder::new();
        builder.prefix("").suffix(".json").permissions(fs::Permissions::from_mode(0o400));
        let mut file = builder.tempfile_in(&self.0)?;
        file.write_all(contents.as_bytes()).map(|()| file.into_temp_path())
    }

    /// Returns the file that all tasks without inputs share. It costs one `stat` call, unless a task has changed it.
    pub fn ensure_empty_inputs_file(&self) -> io::Result<PathBuf> {
        let path = self.0.join("no-inputs.json");
        if !path.metadata().is_ok_and(|metadata| metadata.len() == EMPTY_INPUTS.len() as u64) {
            self.create_file(EMPTY_INPUTS)?.persist(&path)?;
        }
        Ok(path)
    }

    /// Returns the output for the report of attempt `id`. A large one is summarized, and stored for [`Self::take_output`].
    pub fn store_large_output(
        &self,
        id: AttemptId,
        output: TaskOutput,
    ) -> Result<TaskOutput, String> {
        if output.as_str().len() <= TaskOutput::MAX_INLINE_BYTES {
            return Ok(output);
        }
        let (summary, path) = (output.summarize_output()?, self.get_output_path(id));
        let result = self.create_file(output.as_str()).and_then(|file| Ok(file.persist(&path)?));
        result.map_err(|error| format!("cannot copy the output to {}: {error}", path.display()))?;
        Ok(summary)
    }

    pub fn take_output(&self, id: AttemptId) -> io::Result<Vec<u8>> {
        fs::read(TempPath::try_from_path(self.get_output_path(id))?)
    }

    pub fn remove_output(&self, id: AttemptId) {
        fs::remove_file(self.get_output_path(id)).ok();
    }

    fn get_output_path(&self, id: AttemptId) -> PathBuf {
        let AttemptKey { run, task, item, number } = id.key;
        let step = match id.step {
            AttemptStep::Run => "run".into(),
            AttemptStep::CheckDone { round } => format!("check-{round}"),
        };
        self.0.join(format!("{}.{task}.{item}.{number}.{step}.output", run.0))
    }
}
