//! Finds and reads the job files under a path.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use super::document::{get_section, parse_source};
use crate::calendars::align_line_folds;
use crate::diagnostics::{DiagnosticSet, SourcePosition};
use crate::keys::calendar::read_calendar_file;
use crate::source::{
    MAX_FILE_BYTES, SourceFile, decode_text, is_ics, read_bytes, resolve_ics_path,
};

/// Returns `path` if it is a file, or else every `.yaml` and `.yml` file under it. Hidden entries are skipped.
pub fn find_files(path: &Path) -> io::Result<Vec<PathBuf>> {
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let is_yaml = |path: &Path| {
        path.extension().is_some_and(|extension| {
            extension.eq_ignore_ascii_case("yaml") || extension.eq_ignore_ascii_case("yml")
        })
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_visible) {
        let entry = entry?;
        if (entry.depth() == 0 || is_yaml(entry.path())) && !entry.path().is_dir() {
            files.push(entry.into_path());
        }
    }
    Ok(files)
}

fn read_sources(files: &[PathBuf]) -> Result<Vec<SourceFile>, DiagnosticSet> {
    let (mut sources, mut problems) = (Vec::new(), DiagnosticSet::default());
    for file in files {
        let path = file.display().to_string();
        let bytes = File::open(file).and_then(|file| read_bytes(file, MAX_FILE_BYTES));
        let text = bytes.and_then(|bytes| match is_ics(&path) {
            true => decode_text(&align_line_folds(&bytes)),
            false => decode_text(&bytes),
        });
        match text {
            Ok(text) => sources.push(SourceFile { path, text }),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                problems.add_diagnostic(&path, SourcePosition::UNKNOWN.to_diagnostic(error))
            }
            Err(error) => problems.add_diagnostic(
                &path,
                SourcePosition::START.to_diagnostic(format!(
                    "cannot read the file: {error}: check the path and the read permission"
                )),
            ),
        }
    }
    problems.into_result(sources)
}

/// Reads the job `files`, then the calendar files that they reference. Calls `on_calendars` with the calendar paths before
/// reading them.
pub fn read_sources_with_calendars(
    files: &[PathBuf],
    on_calendars: impl FnOnce(&[PathBuf]),
) -> Result<Vec<SourceFile>, DiagnosticSet> {
    let mut sources = read_sources(files)?;
    let calendars = find_calendar_files(&sources);
    on_calendars(&calendars);
    sources.extend(read_sources(&calendars)?);
    Ok(sources)
}

fn find_calendar_files(sources: &[SourceFile]) -> Vec<PathBuf> {
    let mut files = BTreeSet::new();
    let may_reference_ics = |source: &&SourceFile| {
        let mut suffixes = source.text.split('.').skip(1);
        suffixes.any(|suffix| {
            suffix.get(..3).is_some_and(|extension| extension.eq_ignore_ascii_case("ics"))
        })
    };
    // Most files reference no calendar file, so a substring check avoids parsing them twice.
    for source in sources.iter().filter(may_reference_ics) {
        for document in parse_source(source, &mut 0, &mut Vec::new()) {
            for calendar in get_section(&document, "calendars") {
                let items = calendar.node.as_items().iter();
                let references =
                    items.filter_map(|node| read_calendar_file(&calendar.with_node(node)).ok());
                files.extend(
                    references
                        .map(|(name, _)| PathBuf::from(resolve_ics_path(&source.path, &name))),
                );
            }
        }
    }
    files.into_iter().collect()
}
