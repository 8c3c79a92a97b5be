mod airflow_hints;
mod branching;
mod calendars;
mod crontabs;
mod files;
mod inputs;
mod keys;
mod kubernetes;
mod lifecycle;
mod memory;
mod metadata;
mod notify;
mod pipelines;
mod same_worker;

use std::sync::Arc;

use stagger_jobfile::SourceFile;
use stagger_model::{JobName, JobSpec, ProcessSpec};

fn load_jobs(text: &str) -> Result<Vec<(JobName, Arc<JobSpec>)>, String> {
    let source = SourceFile { path: "jobs.yaml".into(), text: text.into() };
    stagger_jobfile::load_definitions(&[source], None)
        .map(|definitions| definitions.jobs)
        .map_err(|problems| format!("{problems}\n"))
}

fn format_warnings(text: &str) -> String {
    let source = SourceFile { path: "a.yaml".into(), text: text.into() };
    let definitions = stagger_jobfile::load_definitions(&[source], None).unwrap();
    definitions.collect_warnings(None, Default::default()).join("\n")
}

/// Returns `text` with CRLF line endings, with a byte order mark, with extra whitespace, and without the final newline.
fn build_editor_variants(text: &str) -> [String; 4] {
    [
        text.replace('\n', "\r\n"),
        format!("\u{feff}{text}"),
        text.replace('\n', "  \n\n"),
        text.trim_end().into(),
    ]
}

/// Encodes `text` as Windows PowerShell does: UTF-16LE with a byte order mark.
fn encode_utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

fn get_first_process(spec: &JobSpec) -> &ProcessSpec {
    &spec.pipeline.as_ref().unwrap().tasks[0].process
}
