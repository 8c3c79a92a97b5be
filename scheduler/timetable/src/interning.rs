//! Interns the job specs of edits during decoding, so that equal specs in different log entries share one allocation.

use std::hash::BuildHasher;
use std::mem;
use std::sync::{Arc, LazyLock, Mutex, PoisonError, Weak};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use minicbor::Decoder;
use stagger_model::JobSpec;
use stagger_model::format::{self, DecodeResult, SharingContext};

use crate::TimetableEdit;

/// The capacity of one generation of `SPEC_CACHE`. It exceeds the number of distinct specs in typical generated job files, and
/// in the log entries by which a follower lags during an apply.
const MAX_CACHED_SPECS: usize = 8_192;

/// The cache affects only memory usage, so it may differ between replicas.
static SPEC_CACHE: LazyLock<Mutex<SpecCache>> = LazyLock::new(Mutex::default);

/// Maps the hash of a spec to the spec. It has two generations, so that an eviction retains the latest specs.
#[derive(Default)]
struct SpecCache {
    hasher: RandomState,
    current_specs: HashMap<u64, Weak<JobSpec>>,
    previous_specs: HashMap<u64, Weak<JobSpec>>,
}

impl SpecCache {
    fn intern_spec(&mut self, spec: Arc<JobSpec>) -> Arc<JobSpec> {
        let hash = self.hasher.hash_one(&spec);
        let cached_spec = self.current_specs.get(&hash).or_else(|| self.previous_specs.get(&hash));
        if let Some(cached_spec) =
            cached_spec.and_then(Weak::upgrade).filter(|cached_spec| *cached_spec == spec)
        {
            return cached_spec;
        } else if self.current_specs.len() >= MAX_CACHED_SPECS {
            mem::swap(&mut self.current_specs, &mut self.previous_specs);
            self.current_specs.clear();
        }
        self.current_specs.insert(hash, Arc::downgrade(&spec));
        spec
    }
}

fn intern_spec(spec: Arc<JobSpec>) -> Arc<JobSpec> {
    SPEC_CACHE.lock().unwrap_or_else(PoisonError::into_inner).intern_spec(spec)
}

pub(crate) fn decode_interned_spec(
    decoder: &mut Decoder,
    context: &mut impl SharingContext,
) -> DecodeResult<Arc<JobSpec>> {
    format::shared::decode(decoder, context).map(intern_spec)
}

/// Makes this process reuse the specs of `edits` when it next decodes them. Without it, the server that plans an apply has
/// two copies of every definition until the apply has committed.
pub fn intern_edit_specs<'a>(edits: impl IntoIterator<Item = &'a TimetableEdit>) {
    let mut previous_address = None;
    for edit in edits {
        if let TimetableEdit::Put { spec, .. } = edit
            && previous_address.replace(Arc::as_ptr(spec)) != Some(Arc::as_ptr(spec))
        {
            intern_spec(spec.clone());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retains_latest_specs_across_eviction() {
        let create_spec =
            |index: usize| Arc::new(JobSpec { max_backlog: index as u32, ..JobSpec::default() });
        let mut cache = SpecCache::default();
        let specs = Vec::from_iter(
            (0..=2 * MAX_CACHED_SPECS).map(|index| cache.intern_spec(create_spec(index))),
        );
        let results = [2 * MAX_CACHED_SPECS, MAX_CACHED_SPECS, MAX_CACHED_SPECS - 1]
            .map(|index| Arc::ptr_eq(&cache.intern_spec(create_spec(index)), &specs[index]));
        assert_eq!(results, [true, true, false]);
    }
}
