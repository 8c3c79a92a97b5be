//! Assigns the source of an apply to its definitions, and warns about definitions that change their source.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use stagger_model::JobSpec;
use stagger_model::text::format_count;

/// The copies of loaded specs that have a source. Jobs that share a loaded spec also share its copy.
#[derive(Default)]
pub struct SourcedSpecCache(HashMap<(*const JobSpec, *const String), Arc<JobSpec>>);

impl SourcedSpecCache {
    /// Returns `spec` with `source`. Both must outlive the cache, because their addresses are its keys.
    pub fn assign_source(
        &mut self,
        spec: &Arc<JobSpec>,
        source: Option<&Arc<String>>,
    ) -> Arc<JobSpec> {
        let Some(source) = source else { return spec.clone() };
        let copy_spec = || Arc::new(JobSpec { source: Some(source.clone()), ..(**spec).clone() });
        if Arc::strong_count(spec) == 1 {
            return copy_spec();
        }
        self.0.entry((Arc::as_ptr(spec), Arc::as_ptr(source))).or_insert_with(copy_spec).clone()
    }
}

/// Existing definitions that an apply takes over, by their previous source. Each value is the first name, and the count.
#[derive(Default)]
pub struct SourceMoves<'a>(BTreeMap<Option<&'a str>, (String, usize)>);

impl<'a> SourceMoves<'a> {
    pub fn record_definition(
        &mut self,
        old_source: &'a Option<Arc<String>>,
        new_source: &Option<Arc<String>>,
        format_name: impl FnOnce() -> String,
    ) {
        if old_source != new_source {
            let key = old_source.as_deref().map(String::as_str);
            self.0.entry(key).or_insert_with(|| (format_name(), 0)).1 += 1;
        }
    }

    /// Returns whether a definition without a source gets one.
    pub fn has_adoption(&self) -> bool {
        self.0.contains_key(&None)
    }

    pub fn list_warnings(&self) -> impl Iterator<Item = String> {
        self.0.iter().filter_map(|(&old_source, (name, count))| {
            let old_source = old_source?;
            Some(format!(
                "this apply takes over {} from source {old_source}, starting with {name}: delete each from the files of {old_source}, or its next apply takes it back",
                format_count(*count, "definition")
            ))
        })
    }
}
