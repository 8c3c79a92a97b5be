//! Discovery, parsing, validation, comparison and import of job files.
//!
//! Each key is declared once, in `keys`. The loader, the JSON Schema, the diff and the reference page are derived from
//! those declarations.

mod calendars;
mod declaration;
mod diagnostics;
mod diff;
mod import;
mod keys;
mod loader;
mod reference;
mod schema;
mod source;
mod yaml;

pub use diagnostics::{DiagnosticSet, FileDiagnostic};
pub use diff::{FieldChange, diff_jobs, diff_pools};
pub use import::{ImportOutput, cronjob, crontab};
pub use keys::pool::PoolDefinition;
pub use loader::{
    ExistingDefinitions, JobFileDefinitions, find_files, load_definitions,
    read_sources_with_calendars,
};
pub use reference::render_reference_page;
pub use schema::build_json_schema;
pub use source::{SourceFile, read_text};
