use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::quote_value;
use crate::{LaunchCause, Timestamp, format};

/// The name of the implicit task that a job-level `run` key defines.
pub const MAIN_TASK: &str = "main";

const DEFAULT_TEAM: &str = "default";
/// `MAX_NAME_BYTES` and `MAX_TASK_NAME_BYTES` leave space for a launch time and an attempt number in a 255-byte file name.
const MAX_NAME_BYTES: usize = 128;
const MAX_TASK_NAME_BYTES: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum NameParseError {
    #[error(
        "name `{name}` contains invalid character {character:?}: use letters, digits, `-` and `_`, with dots between parts"
    )]
    Character { name: String, character: char },
    #[error("name `{0}` has an empty part: use a name such as `sales.nightly`")]
    EmptyPart(String),
    #[error(
        "name `{0}` starts with `-`, which is parsed as an option: start the name with a letter or a digit"
    )]
    LeadingDash(String),
    #[error(
        "the name is {0} bytes, which exceeds the limit of {MAX_NAME_BYTES} bytes: shorten the name"
    )]
    TooLong(usize),
    #[error("invalid team name {}: a team name is the part of a job name before the first dot, so use 1 to {MAX_NAME_BYTES} letters, digits, `-` and `_`, with no leading `-`", quote_value(.0))]
    Team(String),
    #[error("invalid launch name {}: expected JOB@TIME, as listed by `stagger runs JOB`", quote_value(.0))]
    Launch(String),
    #[error(
        "invalid task name {}: use 1 to {MAX_TASK_NAME_BYTES} letters, digits, `-` and `_`, with no leading `-`",
        quote_value(.0)
    )]
    Task(String),
}

/// Declares a reference-counted string newtype that is validated by its `FromStr` implementation.
macro_rules! define_name_type {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl<C> Encode<C> for $name {
            fn encode<W: Write>(&self, encoder: &mut Encoder<W>, _: &mut C) -> format::EncodeResult<W> {
                encoder.str(&self.0)?.ok()
            }
        }

        impl<C> Decode<'_, C> for $name {
            fn decode(decoder: &mut Decoder, _: &mut C) -> format::DecodeResult<Self> {
                decoder.str()?.parse().map_err(minicbor::decode::Error::custom)
            }
        }

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = NameParseError;

            fn try_from(name: String) -> Result<Self, NameParseError> {
                name.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

define_name_type! {
    /// A dot-separated name that needs no escaping in a NATS subject, a header, a URL or a file name.
    JobName
}
define_name_type! {
    /// The part of a job name before the first dot.
    Team
}
define_name_type! {
    /// An identifier without dots that can be part of an environment variable name.
    TaskName
}
define_name_type! {
    /// A pool name, which has the same syntax as a [`JobName`].
    PoolName
}

pub fn get_team_name(job: &str) -> &str {
    job.split_once('.').map_or(DEFAULT_TEAM, |(team, _)| team)
}

impl JobName {
    pub fn get_team(&self) -> &str {
        get_team_name(&self.0)
    }

    /// Returns whether this job belongs to `team`. `None` matches every job.
    pub fn is_in_team(&self, team: Option<&Team>) -> bool {
        team.is_none_or(|team| team.as_str() == self.get_team())
    }
}

impl FromStr for JobName {
    type Err = NameParseError;

    fn from_str(name: &str) -> Result<Self, NameParseError> {
        let is_allowed = |c: &char| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_');
        if name.len() > MAX_NAME_BYTES {
            Err(NameParseError::TooLong(name.len()))
        } else if let Some(character) = name.chars().find(|c| !is_allowed(c)) {
            Err(NameParseError::Character { name: name.into(), character })
        } else if name.split('.').any(str::is_empty) {
            Err(NameParseError::EmptyPart(name.into()))
        } else if name.starts_with('-') {
            Err(NameParseError::LeadingDash(name.into()))
        } else {
            Ok(Self(name.into()))
        }
    }
}

impl Team {
    pub fn from_job(job: &JobName) -> Self {
        Self(job.get_team().into())
    }
}

impl Default for Team {
    fn default() -> Self {
        Self(DEFAULT_TEAM.into())
    }
}

impl FromStr for Team {
    type Err = NameParseError;

    fn from_str(team: &str) -> Result<Self, NameParseError> {
        match team.parse() {
            Ok(JobName(team_name)) if !team_name.contains('.') => Ok(Self(team_name)),
            _ => Err(NameParseError::Team(team.into())),
        }
    }
}

impl FromStr for TaskName {
    type Err = NameParseError;

    fn from_str(name: &str) -> Result<Self, NameParseError> {
        let is_valid = crate::is_valid_key(name)
            && name.len() <= MAX_TASK_NAME_BYTES
            && !name.starts_with('-');
        if is_valid { Ok(Self(name.into())) } else { Err(NameParseError::Task(name.into())) }
    }
}

impl FromStr for PoolName {
    type Err = NameParseError;

    fn from_str(name: &str) -> Result<Self, NameParseError> {
        name.parse().map(|JobName(name)| Self(name))
    }
}

/// `JOB@TIME` for a launch from the timetable. A trigger, message or backfill launch also has a `suffix`, such as `.t7`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct LaunchName {
    #[n(0)]
    pub job: JobName,
    #[n(1)]
    pub scheduled_at: Timestamp,
    #[n(2)]
    pub suffix: Option<LaunchSuffix>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
pub struct LaunchSuffix {
    /// A counter of the triggers, messages and backfills in the Raft log, which makes launch names unique.
    #[n(0)]
    pub number: u64,
    #[n(1)]
    pub cause: LaunchCause,
}

impl LaunchName {
    pub fn from_schedule(job: JobName, scheduled_at: Timestamp) -> Self {
        Self { job, scheduled_at, suffix: None }
    }

    /// Returns the backfill number if this launch belongs to a backfill.
    pub fn get_backfill_number(&self) -> Option<u64> {
        self.suffix
            .filter(|suffix| suffix.cause == LaunchCause::Backfill)
            .map(|suffix| suffix.number)
    }

    /// Returns the name of the scheduled time that a backfill's launch covers. Any other launch is unchanged.
    pub fn strip_backfill_suffix(&self) -> Self {
        let suffix = self.suffix.filter(|suffix| suffix.cause != LaunchCause::Backfill);
        Self { suffix, ..self.clone() }
    }

    /// Returns whether the launch corresponds to one of the job's scheduled times. A triggered launch does not.
    pub fn is_scheduled_or_backfill(&self) -> bool {
        self.suffix.is_none() || self.get_backfill_number().is_some()
    }
}

impl fmt::Display for LaunchName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.job, self.scheduled_at)?;
        self.suffix.map_or(Ok(()), |suffix| suffix.fmt(f))
    }
}

impl LaunchSuffix {
    /// Parses a suffix without its dot, such as `t7`.
    pub fn parse_suffix(text: &str) -> Option<Self> {
        let (letter, number) = text.split_at_checked(1)?;
        let causes = [LaunchCause::Trigger, LaunchCause::Message, LaunchCause::Backfill];
        let cause = causes.into_iter().find(|cause| cause.as_str().starts_with(letter))?;
        Some(Self { number: number.parse().ok()?, cause })
    }
}

impl fmt::Display for LaunchSuffix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, ".{:.1}{}", self.cause, self.number)
    }
}

impl FromStr for LaunchName {
    type Err = NameParseError;

    fn from_str(name: &str) -> Result<Self, NameParseError> {
        let try_parse = || {
            let (job, rest) = name.split_once('@')?;
            let (time, suffix) = match rest.rsplit_once('.') {
                Some((time, suffix_text)) => (time, Some(LaunchSuffix::parse_suffix(suffix_text)?)),
                None => (rest, None),
            };
            Some(Self { job: job.parse().ok()?, scheduled_at: time.parse().ok()?, suffix })
        };
        try_parse().ok_or_else(|| NameParseError::Launch(name.into()))
    }
}

impl Serialize for LaunchName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for LaunchName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_names_unsafe_in_subject_or_path() {
        for name in ["", "a b", "a.*", "a.>", "a..b", ".a", "a.", "../a", "a\r\nb", "-a", "é"] {
            assert!(name.parse::<JobName>().is_err(), "{name:?}");
        }
    }

    #[test]
    fn assigns_name_without_dot_to_default_team() {
        assert_eq!("backup".parse::<JobName>().unwrap().get_team(), "default");
        assert_eq!("ops.db.backup".parse::<JobName>().unwrap().get_team(), "ops");
    }

    #[test]
    fn round_trips_launch_names() {
        for name in [
            "a.t1@2027-01-02T23:00:00Z",
            "a.t1@2027-01-02T23:00:00Z.t41",
            "a@2027-01-02T23:00:00Z.b2",
        ] {
            assert_eq!(name.parse::<LaunchName>().unwrap().to_string(), name);
        }
    }
}
