//! Transfers a crontab's entries between cron and Stagger at a cutover time that is configured in both in advance.
//!
//! The imported jobs get a `start` or an `end`, and each cron command gets a guard that compares the clock with the
//! cutover time. Neither scheduler has to be reconfigured at the exact time of the cutover.

use std::time::Duration;

use stagger_model::Timestamp;

const GUARD_START: &str = r"[ $(/bin/date +\%s) ";
const GUARD_END: &str = " ] || exit 0; ";

#[derive(Clone, Copy)]
pub enum Cutover {
    /// Stagger launches the jobs from this minute, inclusive.
    ToStagger(Timestamp),
    ToCron(Timestamp),
}

impl Cutover {
    /// Returns the `start` and `end` of the imported jobs. Both bounds are inclusive.
    pub(super) fn get_active_period(self) -> (Option<Timestamp>, Option<Timestamp>) {
        match self {
            Self::ToStagger(cutover_time) => (Some(cutover_time), None),
            Self::ToCron(cutover_time) => (None, Some(cutover_time - Duration::from_secs(1))),
        }
    }

    pub(super) fn add_cutover_guard(self, line: &str, command_offset: usize) -> String {
        let (comparison, cutover_time) = match self {
            Self::ToStagger(cutover_time) => ("-lt", cutover_time.as_seconds()),
            Self::ToCron(cutover_time) => ("-ge", cutover_time.as_seconds()),
        };
        let (timing, command) = line.split_at(command_offset);
        format!(
            "{timing}{GUARD_START}{comparison} {cutover_time}{GUARD_END}{}",
            strip_cutover_guard(command)
        )
    }
}

pub(super) fn strip_cutover_guard(command: &str) -> &str {
    let guard_and_command =
        command.strip_prefix(GUARD_START).and_then(|rest| rest.split_once(GUARD_END));
    guard_and_command.map_or(command, |(_, command)| command)
}

/// Returns the latest time at which a guard in `crontab` disables its command, or `None` if there is no such guard.
pub fn find_latest_cutover_time(crontab: &str) -> Option<Timestamp> {
    let guards = crontab.split(GUARD_START).skip(1).filter_map(|rest| rest.split_once(GUARD_END));
    guards
        .filter_map(|(comparison, _)| comparison.strip_prefix("-lt ")?.parse().ok())
        .max()
        .map(Timestamp::from_seconds)
}
