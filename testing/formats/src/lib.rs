//! Fails on an incompatible change to a stored or transmitted type.
//!
//! `golden/GROUP-VERSION.txt` has a line for each type, variant and field that a format version added, and samples in which they
//! all occur. Each line must match the source code, and each sample must decode to its line in `golden/GROUP.debug` and encode to
//! the same bytes.
//!
//! `UPDATE_EXPECT=1 cargo test --workspace --lib golden_samples` appends to the files of the current version and rewrites `GROUP.debug`.
//! It never changes an existing line. To change an unreleased version in any way, delete its files before that command.
//! To rename an item of a released version, edit its name in the file.

mod generator;
mod schema;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io::Write;
use std::path::Path;
use std::{env, fs};

use stagger_model::format::{DecodeError, MIN_VERSION, VERSION};
use walkdir::WalkDir;

use generator::SampleGenerator;
use schema::{Schema, tokenize_text};

/// The format version of the latest release. The golden files up to this version cannot be regenerated or extended.
const RELEASED_VERSION: u8 = 1;

const TAG_OFFSET: u64 = 1_000;
const UPDATE_COMMAND: &str = "UPDATE_EXPECT=1 cargo test --workspace --lib golden_samples";

/// These types are sent only between processes of one binary.
const EXEMPT_TYPES: &[&str] =
    &["ExecutorCommand", "ExecutorEvent", "LeaseDeadlines", "RunnerCommand", "RunnerEvent"];
const EXCLUDED_NAMES: &[&str] =
    &["migration", "node_modules", "target", "testing", "tests", "tests.rs"];

/// The name of a type that is encoded as a whole value, and a function that returns the decoded value and its encoding.
pub type RootType = (&'static str, fn(&[u8]) -> Result<(Box<dyn Debug>, Vec<u8>), DecodeError>);

/// Verifies the golden files of `group`, whose `roots` must contain every type in the files that `is_in_group` accepts.
pub fn verify_golden_files(group: &str, roots: &[RootType], is_in_group: fn(&Path) -> bool) {
    let mut schema = Schema::from_sources(&read_sources(is_in_group));
    schema.required_types.retain(|name| !EXEMPT_TYPES.contains(&name.as_str()));
    let golden_text = read_golden_text(group);
    let remedy = if VERSION > RELEASED_VERSION {
        format!(
            "Format {VERSION} is unreleased. To redefine it: rm testing/formats/golden/*-{VERSION}.txt && {UPDATE_COMMAND}"
        )
    } else {
        format!("Format {VERSION} is released, so an addition must increment `format::VERSION`.")
    };

    let (new_lines, rendering) = verify_golden_text(&schema, roots, &golden_text, VERSION)
        .unwrap_or_else(|errors| panic!("{errors}\n{remedy}"));
    if !new_lines.is_empty() {
        assert!(
            VERSION > RELEASED_VERSION && env::var_os("UPDATE_EXPECT").is_some(),
            "the golden files lack these lines, which `{UPDATE_COMMAND}` appends:\n{new_lines}{remedy}"
        );
        let path = build_golden_path(&format!("{group}-{VERSION}.txt"));
        let mut file = fs::File::options().create(true).append(true).open(path).unwrap();
        file.write_all(new_lines.as_bytes()).unwrap();
    }
    expect_test::expect_file![build_golden_path(&format!("{group}.debug"))].assert_eq(&rendering);
}

/// Returns the samples of the type named `root`, oldest first.
pub fn read_samples(group: &str, root: &str) -> Vec<Vec<u8>> {
    let text = read_golden_text(group);
    list_samples(&text).filter(|(name, _)| *name == root).map(|(_, bytes)| bytes).collect()
}

fn build_golden_path(file_name: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("golden").join(file_name)
}

fn read_golden_text(group: &str) -> String {
    let read_file = |version| {
        let path = build_golden_path(&format!("{group}-{version}.txt"));
        // A version that adds nothing to a group has no file.
        let is_required = version == MIN_VERSION && version <= RELEASED_VERSION;
        assert!(!is_required || path.exists(), "{path:?} is released: restore the file");
        if path.exists() { fs::read_to_string(path).unwrap() } else { String::new() }
    };
    (MIN_VERSION..=VERSION).map(read_file).collect()
}

fn read_sources(is_in_group: fn(&Path) -> bool) -> Vec<(String, bool)> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap();
    let entries = WalkDir::new(repository).min_depth(1).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && !EXCLUDED_NAMES.contains(&&*name)
    });
    entries
        .map(|entry| entry.unwrap().into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "rs"))
        .map(|path| {
            let is_required = is_in_group(path.strip_prefix(repository).unwrap());
            (fs::read_to_string(path).unwrap(), is_required)
        })
        .collect()
}

fn list_samples(text: &str) -> impl Iterator<Item = (&str, Vec<u8>)> {
    let samples = text.lines().filter_map(|line| line.strip_prefix("sample ")?.rsplit_once(' '));
    samples.map(|(root, digits)| (root, hex::decode(digits).expect("a sample is hexadecimal")))
}

/// Returns the lines that `golden_text` lacks and the rendering of all samples, or a description of the incompatible changes.
fn verify_golden_text(
    schema: &Schema,
    roots: &[RootType],
    golden_text: &str,
    version: u8,
) -> Result<(String, String), String> {
    let mut errors = Vec::new();
    let frozen_lines: BTreeMap<_, _> =
        golden_text.lines().filter_map(|line| Some((line.split_once(" = ")?.0, line))).collect();
    let mut unmatched_lines = frozen_lines.clone();
    let (mut new_lines, mut new_paths) = (String::new(), BTreeSet::new());
    let mut match_line =
        |path: &str, line: String, errors: &mut Vec<String>| match unmatched_lines.remove(path) {
            Some(frozen_line) if frozen_line == line => {}
            Some(frozen_line) => errors.push(format!("`{frozen_line}` has changed to `{line}`")),
            None => {
                new_lines += &format!("{line}\n");
                new_paths.insert(path.to_owned());
            }
        };

    let root_types: Vec<_> =
        roots.iter().map(|(name, _)| (name, schema.parse_type(&tokenize_text(name)))).collect();
    for (name, root_type) in &root_types {
        match_line(&format!("root {name}"), format!("root {name} = {root_type}"), &mut errors);
    }
    let current_tag = TAG_OFFSET + u64::from(version);
    let valid_tags = TAG_OFFSET + u64::from(MIN_VERSION) + 1..=current_tag;
    let types = schema.required_types.iter().map(|name| &schema.types[name]);
    for (item, parent) in types.flat_map(|item| item.list_items(None)) {
        let (path, tag) = (item.path.as_str(), item.get_number("tag"));
        match_line(path, item.format_line(), &mut errors);
        for option in ["flat", "index_only", "map"] {
            if item.options.contains_key(option) {
                errors.push(format!("{path} has `{option}`, which version tags do not support"));
            }
        }
        let extends_frozen_parent = !frozen_lines.contains_key(path)
            && parent.is_some_and(|parent| frozen_lines.contains_key(parent.path.as_str()));
        if let Some(tag) = tag.filter(|tag| !valid_tags.contains(tag)) {
            errors.push(format!(
                "{path} has tag {tag}, which is not {TAG_OFFSET} + N for {MIN_VERSION} < N <= `format::VERSION` ({version})"
            ));
        } else if extends_frozen_parent && tag != Some(current_tag) {
            errors.push(format!("{path} is new, and lacks the tag of the version that adds it"));
        }
    }
    errors.extend(unmatched_lines.values().map(|line| format!("`{line}` is removed or renamed")));
    if !errors.is_empty() {
        return Err(errors.join("\n"));
    }

    let mut generator = SampleGenerator::new(schema, new_paths);
    for (name, root_type) in &root_types {
        let mut is_new = generator.pending_paths.remove(&format!("root {name}"));
        while let Some(bytes) = generator.generate_sample(root_type, is_new) {
            new_lines += &format!("sample {name} {}\n", hex::encode(bytes));
            is_new = false;
        }
    }
    let unused_paths = generator.pending_paths.iter();
    errors.extend(unused_paths.map(|path| format!("{path} occurs in no root type: add its root")));

    let mut rendering = String::new();
    for (name, bytes) in list_samples(golden_text).chain(list_samples(&new_lines)) {
        let (_, transcode_value) = roots.iter().find(|root| root.0 == name).expect(name);
        let sample = format!("sample {name} {}", hex::encode(&bytes));
        match transcode_value(&bytes) {
            Ok((value, encoding)) if encoding == bytes => {
                rendering += &format!("{name}: {value:?}\n")
            }
            Ok((_, encoding)) => {
                errors.push(format!("{sample} is encoded again as {}", hex::encode(encoding)));
            }
            Err(error) => errors.push(format!("{sample} cannot be decoded: {error}")),
        }
    }
    if errors.is_empty() { Ok((new_lines, rendering)) } else { Err(errors.join("\n")) }
}
