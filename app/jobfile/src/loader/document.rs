//! Parses a job file into YAML documents, and validates their top-level keys.

use crate::diagnostics::{Diagnostic, MAX_PROBLEMS, SourcePosition, suggestions};
use crate::keys::sections::{EXTENSION_PREFIX, SECTIONS};
use crate::source::{MAX_FILE_BYTES, SourceFile};
use crate::yaml::{self, MapEntry, YamlNode};

/// `tree_bytes` accumulates the memory of the parsed documents of all files.
pub(super) fn parse_source<'a>(
    source: &'a SourceFile,
    tree_bytes: &mut usize,
    diagnostics: &mut Vec<Diagnostic>,
) -> Vec<YamlNode<'a>> {
    let documents = match source.text.len() {
        ..=MAX_FILE_BYTES => yaml::parse_documents(&source.text, tree_bytes, diagnostics),
        file_bytes => Err(SourcePosition::START.to_diagnostic(format!(
            "the job file is at least {file_bytes} bytes, which exceeds the limit of {MAX_FILE_BYTES} bytes: split the file"
        ))),
    };
    let documents =
        documents.map_err(|diagnostic| diagnostics.push(diagnostic)).unwrap_or_default();
    for document in &documents {
        if diagnostics.len() < MAX_PROBLEMS {
            validate_sections(document, diagnostics);
        }
    }
    documents
}

fn validate_sections(document: &YamlNode, diagnostics: &mut Vec<Diagnostic>) {
    let names = SECTIONS.map(|section| section.name);
    let resembles_section = |section: &MapEntry| {
        suggestions::suggest_similar_name(&section.key.to_lowercase(), &names).is_some()
    };
    let validate_section = |section: &MapEntry| {
        match &*section.key {
        key if names.contains(&key) => section.node.read_entries(key).err(),
        _ if is_extension(section) => None,
        _ if resembles_section(section) => Some(section.diagnose_unknown_key(&names)),
        key => Some(section.position.to_diagnostic(format!(
            "unknown key `{key}`: use one of {}, or `{EXTENSION_PREFIX}{key}` if it only holds YAML anchors",
            names.join(", ")
        ))),
    }
    };
    match document.read_entries("") {
        Err(Diagnostic { position, .. }) => diagnostics
            .push(position.to_diagnostic(format!("not a job file: the YAML document is {}, expected a map with a top-level `jobs:` key", document.describe_type()))),
        Ok(sections) if !sections.iter().any(resembles_section) && let Some(first_section) = sections.iter().find(|section| !is_extension(section)) => {
            diagnostics.push(first_section.position.to_diagnostic(format!(
                "unknown key `{}`, so the file is not a job file: add a top-level `jobs:` key, or move job files to a separate directory",
                first_section.key
            )))
        }
        Ok(sections) => diagnostics.extend(sections.iter().filter_map(validate_section).take(MAX_PROBLEMS)),
    }
}

fn is_extension(section: &MapEntry) -> bool {
    section.key.starts_with(EXTENSION_PREFIX)
}

pub(super) fn is_blank(document: &YamlNode) -> bool {
    document.read_entries("").unwrap_or_default().iter().all(is_extension)
}

pub(super) fn find_section<'n, 'a>(
    document: &'n YamlNode<'a>,
    name: &str,
) -> Option<&'n MapEntry<'a>> {
    document.read_entries("").unwrap_or_default().iter().find(|section| section.key == name)
}

pub(super) fn get_section<'n, 'a>(document: &'n YamlNode<'a>, name: &str) -> &'n [MapEntry<'a>] {
    find_section(document, name)
        .and_then(|section| section.node.read_entries(name).ok())
        .unwrap_or_default()
}
