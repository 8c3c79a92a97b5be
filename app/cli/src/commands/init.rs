use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::output::print_message;

const EXAMPLE_JOB_FILE: &str = include_str!("starter.yaml");
/// The first line of `EXAMPLE_JOB_FILE` references this file name.
const SCHEMA_FILE: &str = "stagger.schema.json";

#[derive(clap::Args)]
pub struct InitArgs {
    /// The YAML file to create, or a directory in which to create jobs.yaml
    #[arg(default_value = "jobs.yaml")]
    path: PathBuf,
}

impl InitArgs {
    pub fn create_job_file(self) -> Result<()> {
        let is_file = self.path.extension().is_some() && !self.path.is_dir();
        let file = if is_file { self.path } else { self.path.join("jobs.yaml") };
        let write_files = || {
            file.parent().map(fs::create_dir_all).transpose()?;
            File::create_new(&file)?.write_all(EXAMPLE_JOB_FILE.as_bytes())?;
            fs::write(file.with_file_name(SCHEMA_FILE), render_schema())
        };
        match write_files() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!("job file {} already exists: specify a different path", file.display())
            }
            result => result.with_context(|| {
                format!("cannot write job file {} or schema file {SCHEMA_FILE}", file.display())
            })?,
        }
        print_message(format!(
            "Wrote {0}, and {SCHEMA_FILE} for your editor. Next: stagger up {0}",
            file.display()
        ));
        Ok(())
    }
}

pub fn render_schema() -> String {
    format!("{:#}\n", stagger_jobfile::build_json_schema())
}
