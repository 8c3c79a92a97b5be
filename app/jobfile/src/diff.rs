//! Computes the differences between two definitions of a job or a pool, identified by job-file keys.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stagger_model::{JobSpec, PoolSpec};

use crate::declaration::{FieldMap, FieldValue, FieldWriter};
use crate::keys::job::write_job_keys;
use crate::keys::pool::POOL_KEYS;

/// Replaces values that may be secret, because diffs are printed in CI logs.
const HIDDEN_PLACEHOLDER: &str = "(hidden)";
/// The key under which a diff lists a change of `apply --source`.
const SOURCE_KEY: &str = "source";

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    pub key: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

pub fn diff_jobs(old: &JobSpec, new: &JobSpec) -> Vec<FieldChange> {
    diff_field_maps([old, new].map(flatten_job))
}

pub fn diff_pools(old: &PoolSpec, new: &PoolSpec) -> Vec<FieldChange> {
    diff_field_maps([old, new].map(flatten_pool))
}

fn flatten_job(job: &JobSpec) -> FieldMap {
    let mut fields = FieldMap::new();
    let tasks = job.pipeline.as_ref().map_or_default(|pipeline| &*pipeline.tasks);
    let mut writer = FieldWriter::new(&mut fields, tasks);
    write_job_keys(job, &mut writer);
    writer.select_key("", SOURCE_KEY).write_optional_value(job.source.as_ref());
    fields
}

fn flatten_pool(pool: &PoolSpec) -> FieldMap {
    let mut fields = FieldMap::new();
    let mut writer = FieldWriter::new(&mut fields, &[]);
    writer.write_keys("", POOL_KEYS, pool);
    writer.select_key("", SOURCE_KEY).write_optional_value(pool.source.as_ref());
    fields
}

fn diff_field_maps([old, new]: [FieldMap; 2]) -> Vec<FieldChange> {
    let format_value = |value: &FieldValue| {
        if value.is_hidden { HIDDEN_PLACEHOLDER.into() } else { value.text.clone() }
    };
    let diff_key = |key: &String| {
        let [from, to] = [&old, &new].map(|fields| fields.get(key));
        (from != to).then(|| FieldChange {
            key: key.clone(),
            from: from.map(format_value),
            to: to.map(format_value),
        })
    };
    BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(diff_key).collect()
}
