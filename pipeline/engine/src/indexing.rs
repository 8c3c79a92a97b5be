//! Helpers for the secondary indexes of the stores.

use imbl::{OrdMap, OrdSet};
use stagger_model::work::{AttemptKey, RunId};

pub(crate) const MIN_ATTEMPT_KEY: AttemptKey =
    AttemptKey { run: RunId(0), task: 0, item: 0, number: 0 };
pub(crate) const MAX_ATTEMPT_KEY: AttemptKey =
    AttemptKey { run: RunId(u64::MAX), task: u32::MAX, item: u32::MAX, number: u32::MAX };

/// Inserts `value` into `set` if `is_present` is true, and removes it otherwise.
pub(crate) fn set_membership<T: Ord + Clone>(set: &mut OrdSet<T>, value: T, is_present: bool) {
    if is_present {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}

/// Adds `amount` to the count of `key` if `is_present` is true, and subtracts it otherwise. A zero count is removed.
pub(crate) fn adjust_count<K: Ord + Clone>(
    counts: &mut OrdMap<K, u32>,
    key: &K,
    amount: u32,
    is_present: bool,
) {
    let count = counts.get(key).copied().unwrap_or(0);
    match if is_present { count.saturating_add(amount) } else { count.saturating_sub(amount) } {
        0 => counts.remove(key),
        count => counts.insert(key.clone(), count),
    };
}

/// Calls [`adjust_count`] for `inner_key` in the map at `outer_key`. An empty map is removed.
pub(crate) fn adjust_nested_count<A: Ord + Clone, B: Ord + Clone>(
    counts: &mut OrdMap<A, OrdMap<B, u32>>,
    (outer_key, inner_key): (&A, &B),
    amount: u32,
    is_present: bool,
) {
    let inner_counts = counts.entry(outer_key.clone()).or_default();
    adjust_count(inner_counts, inner_key, amount, is_present);
    if inner_counts.is_empty() {
        counts.remove(outer_key);
    }
}
