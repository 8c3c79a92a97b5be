//! Validates the examples, links and generated reference pages in the documentation.

use std::fs;
use std::path::PathBuf;

use stagger_harness::TestEnvironment;

use crate::{BINARY, create_environment, get_project_root, start_standalone_server};

fn list_doc_pages() -> impl Iterator<Item = PathBuf> {
    let files =
        fs::read_dir(get_project_root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = files.filter(|page| page.extension().is_some_and(|extension| extension == "md"));
    pages.chain(["README.md", "CONTRIBUTING.md"].map(|page| get_project_root().join(page)))
}

/// Returns the fenced code blocks tagged `language` in `README.md`, `CONTRIBUTING.md` and `docs/*.md`.
pub fn extract_code_blocks(language: &str) -> Vec<String> {
    let text: String = list_doc_pages().map(|page| fs::read_to_string(page).unwrap()).collect();
    let fenced_blocks = text.split("```").skip(1).step_by(2);
    let blocks: Vec<_> =
        fenced_blocks.filter_map(|block| block.strip_prefix(language)).map(Into::into).collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn validates_every_documented_job_file() {
    let environment = create_environment();
    for block in extract_code_blocks("yaml\n") {
        environment.write_file("shown.yaml", block);
        environment.build_command("check shown.yaml").assert_success();
    }
}

#[test]
fn runs_every_documented_query() {
    let (environment, _server) = start_standalone_server("jobs: { a: { run: 'true' } }");
    environment.build_command("trigger a --wait").assert_success();
    for query in extract_code_blocks("sql\n") {
        environment.build_command("sql").with_arg(query).assert_success();
    }
}

#[test]
fn table_reference_matches_generated_output() {
    expect_test::expect_file!["../../../../docs/tables.md"]
        .assert_eq(&stagger_sql::render_reference_page());
}

#[test]
fn resolves_every_link_to_file_and_heading() {
    for page in list_doc_pages() {
        let text = fs::read_to_string(&page).unwrap();
        for link in text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0)) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_heading = || {
                let to_slug = |heading: &str| {
                    heading
                        .trim_start_matches(['#', ' '])
                        .to_lowercase()
                        .replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "")
                        .replace(' ', "-")
                };
                fs::read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && to_slug(line) == anchor)
            };
            assert!(
                target.exists() && (anchor.is_empty() || has_heading()),
                "{}: {link}",
                page.display()
            );
        }
    }
}

#[test]
fn command_reference_matches_help_output() {
    fn append_command_help(environment: &TestEnvironment, command_path: &str, page: &mut String) {
        let help = environment.build_command(&format!("{command_path} --help")).assert_success();
        let help: Vec<_> = help.lines().map(str::trim_end).collect();
        let commands = help
            .iter()
            .skip_while(|&&line| line != "Commands:")
            .skip(1)
            .take_while(|line| !line.is_empty());
        let commands = commands.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        if !command_path.is_empty() {
            *page += &format!("\n##{command_path}\n\n```text\n{}\n```\n", help.join("\n"));
        }
        for command in commands.filter(|&command| !command.is_empty() && command != "help") {
            append_command_help(environment, &format!("{command_path} {command}"), page);
        }
    }
    let mut page =
        "# Commands\n\nThis page is `stagger COMMAND --help`, for every command.\n".into();
    append_command_help(&TestEnvironment::new(BINARY, 0), "", &mut page);
    expect_test::expect_file!["../../../../docs/commands.md"].assert_eq(&page);
}
