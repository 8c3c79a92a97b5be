//! Decides which tries a rerun or a backfill has replaced.

use crate::lookup::RunRecord;
use crate::{LaunchName, RunRow, RunState, Timestamp};

/// The columns of a [`RunRow`] that determine whether it is replaced, and which tries it replaces.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TryRecord {
    pub launch: LaunchName,
    pub try_number: u32,
    pub state: RunState,
    pub queued_at: Timestamp,
    pub is_finished: bool,
}

impl TryRecord {
    /// Orders the last tries of the launches of one scheduled time. The backfill number breaks ties between launches that one log
    /// entry queued.
    pub fn get_recency_key(&self) -> impl Ord + use<> {
        (self.queued_at, self.try_number, self.launch.get_backfill_number())
    }

    /// Returns whether this try has finished and one of `tries`, which must have its job and scheduled time, has replaced it.
    ///
    /// A try is replaced by a later try of its launch. The scheduled launch and the backfills of one time are also replaced by the
    /// one among them whose last try is the most recent. A cancelled try does not replace a failed one, because the failure remains
    /// unrepaired.
    pub fn is_replaced<'a>(&self, tries: impl Iterator<Item = &'a Self> + Clone) -> bool {
        let tries = tries
            .filter(|other| (self.state, other.state) != (RunState::Failed, RunState::Cancelled));
        let has_later_try = |record: &Self| {
            tries.clone().any(|other| {
                other.launch.suffix == record.launch.suffix && other.try_number > record.try_number
            })
        };
        let is_replacing_launch = |other: &Self| {
            other.launch.suffix != self.launch.suffix
                && other.launch.is_scheduled_or_backfill()
                && other.get_recency_key() > self.get_recency_key()
                && !has_later_try(other)
        };
        self.is_finished
            && (has_later_try(self)
                || self.launch.is_scheduled_or_backfill() && tries.clone().any(is_replacing_launch))
    }
}

impl From<&RunRecord> for TryRecord {
    fn from(record: &RunRecord) -> Self {
        let &RunRecord { ref launch, try_number, state, queued_at, finished_at, .. } = record;
        let is_finished = finished_at.is_some();
        Self { launch: launch.clone(), try_number, state, queued_at, is_finished }
    }
}

impl From<&RunRow> for TryRecord {
    fn from(row: &RunRow) -> Self {
        let &RunRow { ref launch, try_number, state, queued_at, finished_at, .. } = row;
        let is_finished = finished_at.is_some();
        Self { launch: launch.clone(), try_number, state, queued_at, is_finished }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parses `SUFFIX TRY STATE QUEUED_SECOND`, where the suffix `-` denotes the scheduled launch.
    fn parse_try(text: &str) -> TryRecord {
        let fields = Vec::from_iter(text.split(' '));
        let launch = format!("a@2030-01-01T00:00:00Z{}", fields[0].trim_matches('-'));
        TryRecord {
            launch: launch.parse().unwrap(),
            try_number: fields[1].parse().unwrap(),
            state: fields[2].parse().unwrap(),
            queued_at: Timestamp::from_seconds(fields[3].parse().unwrap()),
            is_finished: fields[2] != "running",
        }
    }

    #[test]
    fn retains_latest_try_of_each_scheduled_time_and_trigger() {
        for (tries, expected_indices) in [
            ("- 1 failed 1, - 2 succeeded 2", &[1][..]),
            ("- 1 failed 1, .b1 1 running 2", &[1]),
            ("- 1 running 1, .b1 1 failed 2", &[0, 1]),
            // The scheduled launch is a catch-up that follows a backfill.
            (".b1 1 succeeded 1, - 1 failed 2", &[1]),
            (".b1 1 failed 1, .b2 1 failed 1", &[1]),
            ("- 1 failed 1, - 2 cancelled 2", &[0, 1]),
            ("- 1 succeeded 1, .b1 1 cancelled 2", &[1]),
            (".t1 1 failed 1, - 1 failed 2, .t2 1 failed 3, .t2 2 failed 4", &[0, 1, 3]),
            // The clock was set back before the second try.
            ("- 1 failed 9, - 2 failed 1, .b1 1 failed 2", &[2]),
        ] {
            let records = Vec::from_iter(tries.split(", ").map(parse_try));
            let indices = (0..records.len()).filter(|&i| !records[i].is_replaced(records.iter()));
            assert_eq!(Vec::from_iter(indices), expected_indices, "{tries}");
        }
    }
}
