use std::collections::BTreeSet;

use parking_lot::Mutex;

const MAX_LABEL_VALUES: usize = 200;
const OVERFLOW_LABEL: &str = "(other)";

/// Bounds the cardinality of a user-defined label. Values after the first `MAX_LABEL_VALUES` map to `OVERFLOW_LABEL`.
#[derive(Default)]
pub(crate) struct BoundedLabelSet(Mutex<BTreeSet<String>>);

impl BoundedLabelSet {
    /// Returns the label for `value`, and calls `initialize_series` on the first use of that label.
    pub fn register_value<'a>(
        &self,
        value: &'a str,
        initialize_series: impl FnOnce(&str),
    ) -> &'a str {
        let mut registered_values = self.0.lock();
        let label =
            if registered_values.contains(value) || registered_values.len() < MAX_LABEL_VALUES {
                value
            } else {
                OVERFLOW_LABEL
            };
        if !registered_values.contains(label) {
            registered_values.insert(label.into());
            initialize_series(label);
        }
        label
    }
}
