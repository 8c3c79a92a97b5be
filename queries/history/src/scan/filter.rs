use std::ops::RangeInclusive;

/// A conservative filter: it accepts at least the rows that satisfy the query's conditions.
#[derive(Clone, Debug, Default)]
pub struct ScanFilter {
    /// The index of a keyword or name column, and its required value. Rows with a different value in that column are excluded.
    pub equalities: Vec<(usize, String)>,
    /// The index of a timestamp column, and the range in microseconds that must contain its value unless the value is null.
    pub time_ranges: Vec<(usize, RangeInclusive<i64>)>,
    pub includes_null_times: bool,
}

impl ScanFilter {
    pub fn get_required_text(&self, column: usize) -> Option<&str> {
        self.equalities
            .iter()
            .find(|(filter_column, _)| *filter_column == column)
            .map(|(_, text)| text.as_str())
    }

    pub fn get_time_range(&self, column: usize) -> RangeInclusive<i64> {
        let ranges = self.time_ranges.iter().filter(|(filter_column, _)| *filter_column == column);
        ranges.fold(i64::MIN..=i64::MAX, |intersection, (_, range)| {
            *intersection.start().max(range.start())..=*intersection.end().min(range.end())
        })
    }
}
