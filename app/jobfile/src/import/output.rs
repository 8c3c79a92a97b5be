use serde::Serialize;

use crate::loader::load_definitions;
use crate::source::SourceFile;

/// The job file that an importer generates from another scheduler's configuration.
pub struct ImportOutput {
    pub yaml: String,
    /// The source line number and a message for each setting that could not be imported exactly.
    pub notes: Vec<(usize, String)>,
}

impl ImportOutput {
    pub(super) fn from_job_file(file: &impl Serialize, notes: Vec<(usize, String)>) -> Self {
        Self {
            yaml: serde_saphyr::to_string(file).expect("maps of strings always serialize to YAML"),
            notes,
        }
    }
}

/// Returns the YAML of `file`, or the first error that `stagger check` would report for it. An importer calls it for each job,
/// and omits an invalid one, so that the remaining jobs can be applied.
pub(super) fn validate_job_file(file: &impl Serialize) -> Result<String, String> {
    let text = ImportOutput::from_job_file(file, Vec::new()).yaml;
    let source = SourceFile { path: String::new(), text };
    load_definitions(std::slice::from_ref(&source), None)
        .map_err(|problems| problems.get_first_message())?;
    Ok(source.text)
}
