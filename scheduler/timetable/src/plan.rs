use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::civil::DateTime;
use jiff::tz::{Offset, TimeZone};
use stagger_model::{
    DataInterval, JobName, Placement, ScheduleCalendar, ScheduleSpec, ShiftDirection, SpreadWindow,
    Timestamp,
};

use crate::calendar::CalendarExceptions;
use crate::hash;
use crate::schedule::{CronParseError, CronPattern, CronSchedule};

/// The capacity of the pattern cache. It exceeds the number of distinct cron expressions in a typical cluster.
const MAX_CACHED_PATTERNS: usize = 16_384;

/// The number of times sampled from a list of schedules to compute `spread: auto`. It covers years of a daily schedule.
const GAP_SAMPLE_COUNT: usize = 2_000;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ScheduleSpecError {
    #[error(transparent)]
    Schedule(#[from] CronParseError),
    #[error("{} is not a time zone: use an IANA name, such as Europe/Berlin", stagger_model::text::quote_value(.0))]
    Zone(String),
}

/// Looks up `name` in the time zone database embedded in the binary, so that all servers use the same rules.
pub fn resolve_time_zone(name: &str) -> Result<TimeZone, ScheduleSpecError> {
    let zone = TimeZone::get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| ScheduleSpecError::Zone(name.into()))
}

/// One scheduled time and its planned launch time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScheduleOccurrence {
    pub scheduled_at: Timestamp,
    pub planned_at: Timestamp,
    pub placement: Placement,
    /// Whether `scheduled_at` is on a day in the job's `except`. Such an occurrence is skipped.
    pub(crate) is_excepted: bool,
}

/// A range of `count` consecutive scheduled times.
pub(crate) struct OccurrenceRange {
    pub first: ScheduleOccurrence,
    pub last: Timestamp,
    pub count: u32,
}

/// A job's parsed timing, which supports searches for scheduled times.
#[derive(Clone, Debug)]
pub struct SchedulePlan {
    schedules: Box<[CronSchedule]>,
    zone: TimeZone,
    calendar: Option<Arc<ScheduleCalendar>>,
    offset_seconds: u32,
    window_seconds: u32,
    placement: Placement,
}

impl SchedulePlan {
    fn create_empty_plan() -> Self {
        let (zone, placement) = (TimeZone::UTC, Placement::Fixed);
        Self {
            schedules: Box::new([]),
            zone,
            calendar: None,
            offset_seconds: 0,
            window_seconds: 0,
            placement,
        }
    }

    /// Applies the `offset` that a rebalance assigned, if it is set and within the spread window.
    pub(crate) fn with_balanced_offset(self, offset: Option<u32>) -> Self {
        match offset.filter(|&offset| offset < self.window_seconds) {
            Some(offset_seconds) => Self { offset_seconds, placement: Placement::Balanced, ..self },
            None => self,
        }
    }

    /// Returns the first occurrence scheduled strictly after `after`.
    pub fn find_next_occurrence(&self, after: Timestamp) -> Option<ScheduleOccurrence> {
        self.find_bounded_occurrence(after, |after| self.find_next_scheduled_time(after))
    }

    /// Like [`Self::find_next_occurrence`], but includes the times that `except` skips.
    pub(crate) fn find_next_occurrence_including_excluded(
        &self,
        after: Timestamp,
    ) -> Option<ScheduleOccurrence> {
        match self
            .get_calendar_exceptions()
            .filter(|exceptions| exceptions.calendar.shift.is_none())
        {
            None => self.find_next_occurrence(after),
            Some(exceptions) => {
                let next =
                    self.find_bounded_occurrence(after, |after| self.find_next_cron_time(after))?;
                Some(ScheduleOccurrence {
                    is_excepted: exceptions.is_excluded_time(next.scheduled_at),
                    ..next
                })
            }
        }
    }

    /// Iterates over the times after `after`, one range for each minute. Stops where counting would need a search for each time.
    pub(crate) fn iter_minute_ranges(
        &self,
        after: Timestamp,
    ) -> impl Iterator<Item = OccurrenceRange> {
        let find_minute_range = move |after| {
            let ([schedule], None) = (&*self.schedules, &self.calendar) else { return None };
            let first = self.find_next_occurrence(after)?;
            let (last, count) =
                schedule.count_remaining_occurrences_in_minute(first.scheduled_at)?;
            Some(OccurrenceRange { first, last, count })
        };
        std::iter::successors(find_minute_range(after), move |previous_range| {
            find_minute_range(previous_range.last)
        })
    }

    /// Calls `search`, and restricts its result to the job's `start` and `end`.
    fn find_bounded_occurrence(
        &self,
        after: Timestamp,
        search: impl Fn(Timestamp) -> Option<Timestamp>,
    ) -> Option<ScheduleOccurrence> {
        let (start, end) = self.get_time_bounds();
        let scheduled_at =
            search(after.max(start - Duration::from_micros(1))).filter(|&time| time <= end)?;
        Some(ScheduleOccurrence {
            scheduled_at,
            planned_at: scheduled_at + self.get_offset(),
            placement: self.placement,
            is_excepted: false,
        })
    }

    fn get_time_bounds(&self) -> (Timestamp, Timestamp) {
        let (start, end) =
            self.calendar.as_ref().map_or((None, None), |calendar| (calendar.start, calendar.end));
        (start.unwrap_or(Timestamp::MIN), end.unwrap_or(Timestamp::MAX))
    }

    fn get_calendar_exceptions(&self) -> Option<CalendarExceptions<'_>> {
        Some(CalendarExceptions { calendar: self.calendar.as_ref()?, plan: self })
    }

    /// Returns the first time after `after` that a cron expression matches, regardless of the calendar.
    pub(crate) fn find_next_cron_time(&self, after: Timestamp) -> Option<Timestamp> {
        find_next_cron_match(&self.schedules, &self.zone, after)
    }

    fn find_next_scheduled_time(&self, after: Timestamp) -> Option<Timestamp> {
        match self.get_calendar_exceptions() {
            Some(exceptions) => exceptions.find_next_time(after),
            None => self.find_next_cron_time(after),
        }
    }

    pub(crate) fn get_shift(&self) -> Option<ShiftDirection> {
        self.calendar.as_ref()?.shift
    }

    /// Returns the wall time that `time` is scheduled for. A time at the end of a clock gap may replace one within the gap,
    /// which can be on the preceding date.
    pub(crate) fn find_nominal_wall_time(&self, time: Timestamp) -> DateTime {
        let previous_second = time - Duration::from_secs(1);
        let [previous_offset, offset] =
            [previous_second, time].map(|time| self.zone.to_offset(time.to_jiff()));
        let wall_time = offset.to_datetime(time.to_jiff());
        if offset <= previous_offset {
            return wall_time;
        }
        let [skipped_match, next_match] = [previous_offset, offset].map(|offset| {
            let time =
                find_next_cron_match(&self.schedules, &TimeZone::fixed(offset), previous_second)?;
            Some(offset.to_datetime(time.to_jiff()))
        });
        skipped_match
            .filter(|&skipped| skipped < wall_time && next_match != Some(wall_time))
            .unwrap_or(wall_time)
    }

    /// Returns the delay from each scheduled time to its launch.
    pub fn get_offset(&self) -> Duration {
        Duration::from_secs(self.offset_seconds.into())
    }

    pub(crate) fn get_window_seconds(&self) -> u32 {
        self.window_seconds
    }

    pub(crate) fn get_placement(&self) -> Placement {
        self.placement
    }

    pub(crate) fn get_schedules(&self) -> &[CronSchedule] {
        &self.schedules
    }

    /// Returns the window of `spread: auto`, in seconds.
    pub(crate) fn compute_auto_window(&self) -> u32 {
        compute_min_interval_seconds(&self.schedules)
    }

    /// Describes the schedules in English, with hashed terms resolved. Returns `None` if there is no schedule.
    pub fn format_description(&self) -> Option<String> {
        let descriptions: Vec<_> =
            self.schedules.iter().map(CronSchedule::format_description).collect();
        let zone =
            self.zone.iana_name().filter(|&zone| zone != "UTC").map(|zone| format!(" ({zone})"));
        let description = descriptions.join("; ") + &zone.unwrap_or_default();
        (!descriptions.is_empty()).then(|| description[..1].to_uppercase() + &description[1..])
    }

    pub fn get_time_zone(&self) -> &TimeZone {
        &self.zone
    }

    /// Returns the last scheduled time at or before `time`, within the job's `start` and `end`.
    pub fn find_latest_scheduled_time(&self, time: Timestamp) -> Option<Timestamp> {
        let (start, end) = self.get_time_bounds();
        self.find_previous_scheduled_time(
            time.min(end).truncate_to_second() + Duration::from_secs(1),
        )
        .filter(|&latest| latest >= start)
    }

    /// Returns the last scheduled time strictly before `before`.
    pub fn find_previous_scheduled_time(&self, before: Timestamp) -> Option<Timestamp> {
        let find_first_after = |seconds: i64| {
            self.find_next_scheduled_time(Timestamp::from_seconds(seconds))
                .filter(|&time| time < before)
        };
        let mut upper_bound = before.as_seconds();
        let mut latest = (1..32).find_map(|power| find_first_after(upper_bound - (1 << power)))?;
        while latest.as_seconds() < upper_bound {
            let middle = latest.as_seconds().midpoint(upper_bound).min(upper_bound - 1);
            match find_first_after(middle) {
                Some(later_time) => latest = later_time,
                None => upper_bound = middle,
            }
        }
        Some(latest)
    }

    /// Returns the data interval from `start` to `end`. `start` defaults to the previous scheduled time.
    pub fn compute_interval(&self, start: Option<Timestamp>, end: Timestamp) -> DataInterval {
        let start = start.or_else(|| self.find_previous_scheduled_time(end)).unwrap_or(end);
        let utc_time = Offset::UTC.to_datetime(start.to_jiff());
        let utc_offset = self.find_nominal_wall_time(start).duration_since(utc_time);
        DataInterval { start, utc_offset_seconds: utc_offset.as_secs() as i32 }
    }
}

fn find_next_cron_match(
    schedules: &[CronSchedule],
    zone: &TimeZone,
    after: Timestamp,
) -> Option<Timestamp> {
    schedules.iter().filter_map(|schedule| schedule.find_next_time(zone, after)).min()
}

fn compute_min_interval_seconds(schedules: &[CronSchedule]) -> u32 {
    let mut gap =
        schedules.iter().map(CronSchedule::compute_min_interval_seconds).min().unwrap_or(0);
    if schedules.len() > 1 {
        let find_next_time =
            |&time: &Timestamp| find_next_cron_match(schedules, &TimeZone::UTC, time);
        let times: Vec<_> =
            std::iter::successors(find_next_time(&Timestamp::default()), find_next_time)
                .take(GAP_SAMPLE_COUNT)
                .collect();
        gap = times
            .windows(2)
            .map(|pair| pair[1].as_seconds() - pair[0].as_seconds())
            .fold(gap, i64::min);
    }
    gap as u32
}

/// Builds plans, and caches each parsed expression.
#[derive(Debug, Default)]
pub struct SchedulePlanner {
    patterns: HashMap<Box<str>, CronPattern>,
}

impl SchedulePlanner {
    pub fn build_plan(
        &mut self,
        job: &JobName,
        timing: &ScheduleSpec,
    ) -> Result<SchedulePlan, ScheduleSpecError> {
        let zone = timing.timezone.as_deref().map_or(Ok(TimeZone::UTC), resolve_time_zone)?;
        let mut is_hashed = false;
        let mut schedules = Vec::with_capacity(timing.schedules.len());
        for expression in &timing.schedules {
            let schedule = self.get_or_parse_pattern(expression).and_then(|pattern| {
                is_hashed |= pattern.is_hashed();
                pattern.resolve_schedule(job.as_str())
            });
            schedules.push(schedule?);
        }
        let window = match timing.spread {
            None => 0,
            Some(SpreadWindow::Auto) => compute_min_interval_seconds(&schedules),
            Some(SpreadWindow::Seconds(window)) => window,
        };
        Ok(SchedulePlan {
            schedules: schedules.into(),
            zone,
            calendar: timing.calendar.clone(),
            offset_seconds: hash::compute_offset(job, window),
            window_seconds: window,
            placement: if is_hashed || window > 0 { Placement::Hashed } else { Placement::Fixed },
        })
    }

    /// Returns an error if `expression` is not a valid schedule for `job`.
    pub fn validate_expression(
        &mut self,
        job: &str,
        expression: &str,
    ) -> Result<(), CronParseError> {
        self.get_or_parse_pattern(expression)?.resolve_schedule(job).map(drop)
    }

    /// Builds the plan for a `timing` that was validated before it was appended to the log. An invalid timing has no occurrences.
    pub(crate) fn build_validated_plan(
        &mut self,
        job: &JobName,
        timing: &ScheduleSpec,
    ) -> SchedulePlan {
        self.build_plan(job, timing).unwrap_or_else(|_| SchedulePlan::create_empty_plan())
    }

    fn get_or_parse_pattern(&mut self, expression: &str) -> Result<&CronPattern, CronParseError> {
        if !self.patterns.contains_key(expression) {
            if self.patterns.len() == MAX_CACHED_PATTERNS {
                self.patterns.clear();
            }
            self.patterns.insert(expression.into(), expression.parse()?);
        }
        Ok(&self.patterns[expression])
    }
}
