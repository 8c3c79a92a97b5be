//! Resolves the time range of a request for recent history.

use std::ops::Range;
use std::time::Duration;

use stagger_api::TimeRangeParams;
use stagger_model::Timestamp;

use crate::error::ApiError;

const MINUTE: Duration = Duration::from_mins(1);
const DEFAULT_RANGE: Duration = Duration::from_hours(1);
/// Twice the longest range that a page charts.
const MAX_RANGE_HOURS: u64 = 48;

pub(super) fn resolve_time_range(
    params: &TimeRangeParams,
    now: Timestamp,
) -> Result<Range<Timestamp>, ApiError> {
    let to = params.to.unwrap_or(Timestamp::from_seconds(now.as_seconds() / 60 * 60) + MINUTE);
    let from = params.from.unwrap_or(to - DEFAULT_RANGE);
    if from > to || to.get_duration_since(from) > Duration::from_hours(MAX_RANGE_HOURS) {
        return Err(ApiError::from_invalid_input(format!(
            "`from` ({from}) must be between 0 and {MAX_RANGE_HOURS} hours before `to` ({to})"
        )));
    }
    Ok(from..to)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn defaults_and_bounds_time_range() {
        let parse_time = |text: &str| format!("2027-01-{text}Z").parse::<Timestamp>().unwrap();
        let resolve_times = |from: Option<&str>, to: Option<&str>| {
            let params = TimeRangeParams { from: from.map(parse_time), to: to.map(parse_time) };
            resolve_time_range(&params, parse_time("08T12:00:30")).ok()
        };
        let expected = parse_time("08T11:01:00")..parse_time("08T12:01:00");
        assert_eq!(resolve_times(None, None), Some(expected));
        assert!(resolve_times(Some("01T00:00:00"), Some("03T00:00:00")).is_some());
        assert_eq!(resolve_times(Some("01T00:00:00"), Some("03T00:00:01")), None);
        assert_eq!(resolve_times(Some("01T00:00:00"), None), None);
        assert_eq!(resolve_times(Some("02T00:00:00"), Some("01T00:00:00")), None);
    }
}
