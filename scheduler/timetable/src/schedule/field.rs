//! Parses one field of a cron expression: values, ranges, steps and hashed terms.

use cron::TimeUnitSpec;

use super::{BitSet, CronParseError, reject_schedule};
use crate::hash::{self, HashDomain};

/// The discriminants seed the hash, so they must never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CronField {
    Second = 0,
    Minute = 1,
    Hour = 2,
    Day = 3,
    Month = 4,
    Weekday = 5,
}

/// The last day that every month has.
const MAX_HASHED_DAY: u8 = 28;

/// A term whose value is derived from the hash of the job's name.
#[derive(Clone, Debug)]
pub(super) struct HashedTerm {
    pub field: CronField,
    position: u8,
    first: u8,
    last: u8,
    step: Option<u32>,
}

pub(super) enum FieldTerm {
    Fixed(BitSet),
    Hashed(HashedTerm),
}

impl HashedTerm {
    pub fn create_seconds_term() -> Self {
        Self { field: CronField::Second, position: 0, first: 0, last: 59, step: None }
    }

    pub fn resolve_values(&self, job: &str) -> BitSet {
        let range_size = u32::from(self.last - self.first) + 1;
        let step = self.step.unwrap_or(range_size);
        let domain = HashDomain::Term { field: self.field as u8, position: self.position };
        let start = self.first + hash::hash_to_range(job, domain, step.min(range_size)) as u8;
        self.field.build_bit_set(start, self.last, step)
    }
}

impl CronField {
    pub fn get_name(self) -> &'static str {
        ["second", "minute", "hour", "day of month", "month", "day of week"][self as usize]
    }

    fn get_bounds(self) -> (u8, u8) {
        [(0, 59), (0, 59), (0, 23), (1, 31), (1, 12), (0, 6)][self as usize]
    }

    fn build_bit_set(self, first: u8, last: u8, step: u32) -> BitSet {
        let BitSet(bits) = BitSet::from_stepped_range(first, last, step);
        // Sunday is both 0 and 7.
        BitSet(if self == Self::Weekday { (bits | bits >> 7) & 0x7F } else { bits })
    }

    /// Parses the item at `position` of this field's list.
    pub fn parse_term(self, text: &str, position: u8) -> Result<FieldTerm, CronParseError> {
        let name = self.get_name();
        if text.is_empty() {
            return reject_schedule(
                format!(
                    "the {name} list has an empty item at position {}",
                    u32::from(position) + 1
                ),
                "remove the extra comma",
            );
        }
        let (range, step) = match text.split_once('/') {
            Some(("", step)) => {
                let cause = format!("the {name} step `{text}` has no range before the slash");
                return reject_schedule(cause, format!("write `*/{step}`"));
            }
            Some((range, step)) => (range, Some(self.parse_step(text, step)?)),
            None => (text, None),
        };
        if let Some((first, last)) = self.parse_hashed_range(range)? {
            return Ok(FieldTerm::Hashed(HashedTerm { field: self, position, first, last, step }));
        }
        let (first, last) = match range.split_once('-') {
            _ if range == "*" => self.get_bounds(),
            Some((first, last)) => self.parse_range(range, first, last)?,
            None => {
                let value = self.parse_value(range)?;
                (value, if step.is_some() { self.get_bounds().1.max(value) } else { value })
            }
        };
        Ok(FieldTerm::Fixed(self.build_bit_set(first, last, step.unwrap_or(1))))
    }

    fn parse_step(self, term: &str, step: &str) -> Result<u32, CronParseError> {
        let problem = match step.parse() {
            Ok(0) => "a step of zero",
            Ok(step) => return Ok(step),
            Err(_) if step.is_empty() => "no step after the slash",
            Err(_) => "a step that is not a number",
        };
        reject_schedule(
            format!("the {} `{term}` has {problem}", self.get_name()),
            "write a step of 1 or more",
        )
    }

    /// Returns the inclusive range of a hashed term such as `?`, `H`, `?(1-4)` or `1~4`, or `None` if `text` is not hashed.
    fn parse_hashed_range(self, text: &str) -> Result<Option<(u8, u8)>, CronParseError> {
        let (min, max) = self.get_bounds();
        let is_parenthesized = |rest: &str| rest.starts_with('(') && rest.ends_with(')');
        let (first, last) = match (text.strip_prefix(['?', 'H', 'h']), text.split_once('~')) {
            (Some(""), _) => (min, max),
            (Some(rest), _) if is_parenthesized(rest) => {
                let Some((first, last)) = rest[1..rest.len() - 1].split_once('-') else {
                    let cause = format!("the hashed {} `{text}` has no range", self.get_name());
                    return reject_schedule(cause, "specify a range, such as `?(1-4)`");
                };
                self.parse_range(text, first, last)?
            }
            (_, Some((first, last))) => {
                let default_to_bound = |text: &str, bound: u8| {
                    if text.is_empty() { bound.to_string() } else { text.into() }
                };
                self.parse_range(text, &default_to_bound(first, min), &default_to_bound(last, max))?
            }
            _ => return Ok(None),
        };
        match self {
            Self::Day if first > MAX_HASHED_DAY => reject_schedule(
                format!("the hashed day of month `{text}` starts after {MAX_HASHED_DAY}"),
                "use days that exist in every month, or write `L` for the last day",
            ),
            Self::Day => Ok(Some((first, last.min(MAX_HASHED_DAY)))),
            _ => Ok(Some((first, last))),
        }
    }

    fn parse_range(self, text: &str, first: &str, last: &str) -> Result<(u8, u8), CronParseError> {
        let name = self.get_name();
        let (min, max) = self.get_bounds();
        if first.is_empty() {
            return reject_schedule(
                format!("the {name} `{text}` is negative"),
                self.format_valid_values(),
            );
        }
        if last.is_empty() {
            let remedy = format!("write `{first}-{max}`");
            return reject_schedule(format!("the {name} range `{text}` has no end"), remedy);
        }
        match (self.parse_value(first)?, self.parse_value(last)?) {
            (first @ 1.., 0) if self == Self::Weekday => Ok((first, 7)),
            (first, last) if first <= last => Ok((first, last)),
            (first, last) => reject_schedule(
                format!(
                    "the {name} range `{text}` starts after its end, so it is empty and never fires"
                ),
                format!(
                    "a range does not wrap, so write `{first}-{},{min}-{last}`",
                    max.max(first)
                ),
            ),
        }
    }

    pub fn parse_value(self, text: &str) -> Result<u8, CronParseError> {
        let name = self.get_name();
        let is_number = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
        let is_word = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphabetic());
        // The cron crate numbers Sunday as 1, so a numeric weekday is parsed as a minute instead.
        let value = match self {
            Self::Weekday if is_number => {
                Self::Minute.parse_value_with_cron_crate(text).filter(|&day| day <= 7)
            }
            Self::Weekday if is_word => self.parse_value_with_cron_crate(text).map(|day| day - 1),
            _ if is_number || is_word => self.parse_value_with_cron_crate(text),
            _ => None,
        };
        if let Some(value) = value {
            return Ok(value);
        }
        let cause = match self {
            _ if is_number => format!("the {name} `{text}` is out of range"),
            Self::Month | Self::Weekday => {
                format!("`{text}` is not the name or number of a {name}")
            }
            _ => format!("the {name} `{text}` is not a number"),
        };
        reject_schedule(cause, self.format_valid_values())
    }

    /// Parses `text` as one number or name of this field, using the cron crate.
    fn parse_value_with_cron_crate(self, text: &str) -> Option<u8> {
        let mut fields = ["0", "0", "0", "1", "1", "1"];
        fields[self as usize] = text;
        let parsed: cron::Schedule = fields.join(" ").parse().ok()?;
        let value = match self {
            Self::Second => parsed.seconds().iter().next(),
            Self::Minute => parsed.minutes().iter().next(),
            Self::Hour => parsed.hours().iter().next(),
            Self::Day => parsed.days_of_month().iter().next(),
            Self::Month => parsed.months().iter().next(),
            Self::Weekday => parsed.days_of_week().iter().next(),
        };
        value.and_then(|value| value.try_into().ok())
    }

    fn format_valid_values(self) -> String {
        match (self, self.get_bounds()) {
            (Self::Weekday, _) => "use 0 to 7 (Sunday is both) or sun to sat".into(),
            (Self::Month, _) => "use 1 to 12 or jan to dec".into(),
            (_, (min, max)) => format!("use {min} to {max}"),
        }
    }
}
