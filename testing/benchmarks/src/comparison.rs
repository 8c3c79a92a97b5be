use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::hash::Hash;

const MAX_EXAMPLES: usize = 3;

/// The duplicate and missing items of an observed list.
#[derive(Debug)]
pub struct SetComparison<T> {
    pub distinct_count: usize,
    pub duplicated: BTreeSet<T>,
    pub missing: BTreeSet<T>,
}

impl<T: Ord + Hash> SetComparison<T> {
    pub fn new(
        observed: impl IntoIterator<Item = T>,
        expected: impl IntoIterator<Item = T>,
    ) -> Self {
        let mut distinct = HashSet::new();
        let duplicated = observed.into_iter().filter_map(|item| distinct.replace(item)).collect();
        let missing = expected.into_iter().filter(|item| !distinct.contains(item)).collect();
        Self { distinct_count: distinct.len(), duplicated, missing }
    }

    pub fn passes_verification(&self) -> bool {
        self.distinct_count > 0 && self.duplicated.is_empty() && self.missing.is_empty()
    }
}

impl<T: fmt::Display> fmt::Display for SetComparison<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} distinct, {} duplicated, {} missing",
            self.distinct_count,
            self.duplicated.len(),
            self.missing.len()
        )?;
        let mut examples =
            self.duplicated.iter().take(MAX_EXAMPLES).chain(self.missing.iter().take(MAX_EXAMPLES));
        examples.try_for_each(|example| write!(f, "\n    {example}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_duplicates_gaps_and_empty_input() {
        assert_eq!(
            SetComparison::new([1, 2, 2], 1..=3).to_string(),
            "2 distinct, 1 duplicated, 1 missing\n    2\n    3"
        );
        let lists: [&[i32]; 4] = [&[1], &[1, 1], &[2], &[]];
        assert_eq!(
            lists.map(|observed| SetComparison::new(observed, observed.first().map(|_| &1))
                .passes_verification()),
            [true, false, false, false]
        );
    }
}
