//! Limits failed retries to a percentage of first attempts, plus a reserve of permits that refills over time.
//!
//! A retry acquires a permit when its backoff ends, or waits for one. The permit is refunded unless the retry fails.

use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{JobName, PoolName, Team};

/// The size of the reserve, which allows a single job a burst of retries. One permit is restored per `REFILL_INTERVAL`.
pub(super) const RESERVE_PERMITS: u32 = 10;
const REFILL_INTERVAL: Duration = Duration::from_secs(10);
/// Caps accrued permits, so that a long period without failures cannot allow a retry storm.
const MAX_ACCRUED_PERMITS: u32 = 100;
const HUNDREDTHS_PER_PERMIT: u32 = 100;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Encode, Decode)]
pub(crate) enum BudgetScope {
    /// All teams of a pool, which shared one budget in format 1.
    #[n(0)]
    Pool(#[n(0)] PoolName),
    #[n(1)]
    Job(#[n(0)] JobName),
    #[n(2)]
    PoolTeam(#[n(0)] PoolName, #[n(1)] Team),
}

impl BudgetScope {
    pub fn get_pool(&self) -> Option<&PoolName> {
        match self {
            Self::Pool(pool) | Self::PoolTeam(pool, _) => Some(pool),
            Self::Job(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(super) struct RetryBudget {
    /// The credit from first attempts, in hundredths of a permit.
    #[n(0)]
    accrued_hundredths: u32,
    #[n(1)]
    reserve_full_at: Duration,
    /// The round-robin cursor over jobs, which prevents one failing job from consuming the whole budget.
    #[n(2)]
    pub last_served_job: Option<JobName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
pub(crate) enum RetryPermit {
    #[n(0)]
    Accrued,
    #[n(1)]
    Reserve,
    #[n(2)]
    Unlimited,
}

impl RetryBudget {
    pub fn get_next_reserve_permit_time(&self) -> Duration {
        self.reserve_full_at.saturating_sub(REFILL_INTERVAL * (RESERVE_PERMITS - 1))
    }

    pub fn acquire_permit(&mut self, now: Duration) -> Option<RetryPermit> {
        if self.accrued_hundredths >= HUNDREDTHS_PER_PERMIT {
            self.accrued_hundredths -= HUNDREDTHS_PER_PERMIT;
            Some(RetryPermit::Accrued)
        } else if self.get_next_reserve_permit_time() <= now {
            self.reserve_full_at = self.reserve_full_at.max(now) + REFILL_INTERVAL;
            Some(RetryPermit::Reserve)
        } else {
            None
        }
    }

    pub fn release_permit(&mut self, permit: RetryPermit) {
        match permit {
            RetryPermit::Accrued => self.add_credit(HUNDREDTHS_PER_PERMIT),
            RetryPermit::Reserve => {
                self.reserve_full_at = self.reserve_full_at.saturating_sub(REFILL_INTERVAL)
            }
            RetryPermit::Unlimited => {}
        }
    }

    pub fn add_credit(&mut self, hundredths: u32) {
        self.accrued_hundredths = self
            .accrued_hundredths
            .saturating_add(hundredths)
            .min(MAX_ACCRUED_PERMITS * HUNDREDTHS_PER_PERMIT);
    }

    pub fn count_available_permits(&self, now: Duration) -> u32 {
        let used_reserve_count = self
            .reserve_full_at
            .saturating_sub(now)
            .as_micros()
            .div_ceil(REFILL_INTERVAL.as_micros());
        self.accrued_hundredths / HUNDREDTHS_PER_PERMIT
            + RESERVE_PERMITS.saturating_sub(used_reserve_count as u32)
    }
}
