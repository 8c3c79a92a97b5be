//! Divides a pool's starts between teams in proportion to their weights, by stride scheduling.

use std::collections::BTreeMap;

use minicbor::{Decode, Encode};
use stagger_model::Team;

/// The fixed-point scale of a weighted slot count. Every weight up to 16 divides it.
const WEIGHT_SCALE: u64 = 720_720;

/// Returns `slots / weight` in fixed point.
pub(super) fn compute_weighted_slots(slots: u32, weight: u32) -> u64 {
    u64::from(slots) * WEIGHT_SCALE / u64::from(weight)
}

/// The virtual time of each team's next start, relative to the pool's last start. An omitted team is at zero, so an idle team
/// accumulates no credit.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
#[cbor(transparent)]
pub(super) struct TeamVirtualTimes(#[n(0)] BTreeMap<Team, u64>);

impl TeamVirtualTimes {
    pub fn get_virtual_time(&self, team: &Team) -> u64 {
        self.0.get(team).copied().unwrap_or(0)
    }

    /// Advances the pool's virtual time to that of `team`, and then the team's by `weighted_slots`.
    pub fn record_start(&mut self, team: &Team, weighted_slots: u64) {
        let elapsed = self.get_virtual_time(team);
        self.0.retain(|_, time| {
            *time = time.saturating_sub(elapsed);
            *time > 0
        });
        self.0.insert(team.clone(), weighted_slots);
    }
}
