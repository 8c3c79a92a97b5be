//! Records when a pool was paused or limited by its breaker, so that a wait is attributed to its longest cause.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::WaitReason;

/// Bounds the state of a pool. One outage is one period, so only a wait that spans more outages and pauses is misattributed.
const MAX_PERIODS: usize = 32;

/// Disjoint ranges of monotonic time, oldest first. The end of the last range may be a prediction.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub(super) struct BlockedPeriods(#[n(0)] VecDeque<(Range<Duration>, WaitReason)>);

impl BlockedPeriods {
    /// Records that `reason` blocks the pool from `now` until `end`, and replaces the previous prediction.
    pub fn record_period(&mut self, reason: WaitReason, now: Duration, end: Duration) {
        if let Some((period, previous_reason)) = self.0.back_mut()
            && period.end >= now
        {
            if *previous_reason == reason {
                period.end = end.max(now);
                return;
            }
            period.end = now;
        }
        if end > now {
            self.0.push_back((now..end, reason));
            self.0.drain(..self.0.len().saturating_sub(MAX_PERIODS));
        }
    }

    /// Returns the time within `range` for which `reason` blocked the pool.
    pub fn sum_blocked_time(&self, reason: WaitReason, range: &Range<Duration>) -> Duration {
        let periods = self.0.iter().filter(|(_, period_reason)| *period_reason == reason);
        periods
            .map(|(period, _)| {
                period.end.min(range.end).saturating_sub(period.start.max(range.start))
            })
            .sum()
    }
}
