//! Determines the scope of each `defaults` section in a job file with several YAML documents.
//!
//! `defaults` beside `jobs` apply to that document, so that concatenated job files keep their meaning. `defaults` in a
//! document without `jobs` apply to the whole file.

use super::document::find_section;
use crate::diagnostics::Diagnostic;
use crate::yaml::YamlNode;

pub(super) fn has_jobs(document: &YamlNode) -> bool {
    find_section(document, "jobs").is_some()
}

/// Returns the document whose `defaults` apply to the whole file.
pub(super) fn find_file_defaults<'n, 'a>(
    documents: &'n [YamlNode<'a>],
    diagnostics: &mut Vec<Diagnostic>,
) -> Option<&'n YamlNode<'a>> {
    let mut sections = documents
        .iter()
        .filter(|document| !has_jobs(document))
        .filter_map(|document| Some((document, find_section(document, "defaults")?.position)));
    let (document, position) = sections.next()?;
    if !documents.iter().any(has_jobs) {
        diagnostics.push(position.to_diagnostic(
            "`defaults` has no effect, because it applies only to this file, which has no `jobs`: move it to the file with the jobs",
        ));
    }
    diagnostics.extend(sections.map(|(_, duplicate_position)| {
        duplicate_position.to_diagnostic(format!(
            "the `defaults` on line {} already apply to the whole file: merge the two sections, or move this one to a YAML document with `jobs`",
            position.line
        ))
    }));
    Some(document)
}

/// Returns a warning if one document with `jobs` has `defaults` and another has none.
pub(super) fn describe_partial_defaults(path: &str, documents: &[YamlNode]) -> Option<String> {
    let mut job_documents = documents.iter().filter(|document| has_jobs(document));
    let defaults = job_documents.clone().find_map(|document| find_section(document, "defaults"))?;
    let document = job_documents.find(|document| find_section(document, "defaults").is_none())?;
    Some(format!(
        "the `defaults` at {path}:{} do not apply to the `jobs` on line {}, which are in another YAML document: to share them, move them to a document without `jobs`, or else add `defaults: {{}}` beside those jobs",
        defaults.position.line,
        find_section(document, "jobs")?.position.line
    ))
}
