//! Finds the `x-` keys that do not serve to hold YAML anchors.

use std::collections::BTreeSet;

use crate::keys::sections::EXTENSION_PREFIX;
use crate::loader::document::get_section;
use crate::source::SourceFile;
use crate::yaml::{MapEntry, YamlNode};

pub(in crate::loader) fn find_misused_extension_keys(
    source: &SourceFile,
    documents: &[YamlNode],
) -> Vec<String> {
    let is_extension = |entry: &&MapEntry| entry.key.starts_with(EXTENSION_PREFIX);
    let format_key =
        |entry: &MapEntry| format!("`{}` at {}:{}", entry.key, source.path, entry.position.line);
    let jobs = documents.iter().flat_map(|document| get_section(document, "jobs"));
    let mut warnings = Vec::from_iter(jobs.filter(is_extension).map(|job| {
        format!("{} is a job, because it is under `jobs`: if it only holds YAML anchors, move it to the top level", format_key(job))
    }));

    let sections =
        documents.iter().flat_map(|document| document.read_entries("").unwrap_or_default());
    let section_lines = BTreeSet::from_iter(sections.clone().map(|section| section.position.line));
    // The YAML tree does not retain anchors, so any `&` in the lines of a section counts as one.
    let anchor_lines = std::cell::LazyCell::new(|| {
        let lines = (1..).zip(source.text.lines()).filter(|(_, line)| line.contains('&'));
        BTreeSet::<u32>::from_iter(lines.map(|(line_number, _)| line_number))
    });
    let lacks_anchor = |section: &&MapEntry| {
        let start_line = section.position.line;
        let end_line = section_lines.range(start_line + 1..).next().map_or(u32::MAX, |&line| line);
        anchor_lines.range(start_line..end_line).next().is_none()
    };
    warnings.extend(sections.filter(is_extension).filter(lacks_anchor).map(|section| {
        format!("{} has no effect, because it defines no YAML anchor: add an anchor and an alias, or move its keys to `defaults`", format_key(section))
    }));
    warnings
}
