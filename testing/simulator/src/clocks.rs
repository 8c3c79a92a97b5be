//! Models each server's wall clock, and the statuses that a leader receives from the other servers.

use std::time::Duration;

use stagger_model::Timestamp;
use stagger_state::{ClockMonitor, ClockReading, PeerStatus, Proposal, VoterStatuses};

use crate::simulation::{EPOCH_SECONDS, Simulation};

/// The largest step that is small enough for the servers to accept.
const MAX_SMALL_STEP_SECONDS: i64 = 15;
/// Three days, and the time until 2098.
const LARGE_STEP_SECONDS: [i64; 2] = [3 * 24 * 3600, 71 * 365 * 24 * 3600];

/// The monitor survives a crash, as a server's record of an unconfirmed step does.
pub struct SimulatedClock {
    pub offset_seconds: i64,
    monitor: ClockMonitor,
}

impl Default for SimulatedClock {
    fn default() -> Self {
        let monitor = ClockMonitor::new(Timestamp::from_seconds(EPOCH_SECONDS));
        Self { offset_seconds: 0, monitor }
    }
}

impl SimulatedClock {
    /// `now` is the simulated time since the start, which is also the boot clock.
    pub fn read_clock(&self, now: Duration) -> ClockReading {
        let wall = Timestamp::from_seconds(EPOCH_SECONDS + self.offset_seconds) + now;
        self.monitor.create_reading(wall, now)
    }

    pub fn record_entry_time(&mut self, entry_at: Option<Timestamp>, now: Duration) {
        self.monitor.record_entry_time(entry_at, self.read_clock(now).wall, now);
    }
}

impl Simulation {
    /// Steps the clock of server `index`, or occasionally every clock, as a faulty NTP server does.
    pub fn step_clock(&mut self, index: usize) {
        let offset_seconds = if self.rng.sample_bool_with_odds(4) {
            self.rng.choose_element(&LARGE_STEP_SECONDS)
        } else {
            self.rng.generator.i64(-MAX_SMALL_STEP_SECONDS..=MAX_SMALL_STEP_SECONDS)
        };
        let indexes = if self.rng.sample_bool_with_odds(3) {
            0..self.servers.len()
        } else {
            index..index + 1
        };
        for server in &mut self.servers[indexes] {
            server.clock.offset_seconds = offset_seconds;
        }
    }

    /// Returns the statuses that server `leader` has received from the other servers.
    pub fn get_voter_statuses(&self, leader: usize) -> VoterStatuses<usize> {
        let is_reachable = |index: usize| self.servers[index].is_reachable(self.now);
        let read_clock = |index: usize| self.servers[index].clock.read_clock(self.now);
        let (peers, unresponsive_peers): (Vec<_>, Vec<_>) = (0..self.servers.len())
            .filter(|&index| index != leader)
            .partition(|&index| is_reachable(index) && is_reachable(leader));
        let get_status = |index: usize| PeerStatus {
            clock: read_clock(index),
            has_bus: true,
            version: self.servers[index].version.0,
            digest: None,
        };
        VoterStatuses {
            local_clock: read_clock(leader),
            voter_count: self.servers.len(),
            peers: peers.into_iter().map(|index| (index, get_status(index))).collect(),
            unresponsive_peer_clocks: unresponsive_peers.into_iter().map(read_clock).collect(),
        }
    }

    /// Checks the guarantee "Never early". A launch is decided only if it is due at its entry's time.
    pub fn assert_entry_is_not_early(&self, proposal: &Proposal) {
        let lead = proposal.at.wall.get_duration_since(self.get_simulation_time());
        // Each restore advances the log's time by a second, which the factor allows for.
        assert!(
            lead.as_secs() <= 2 * MAX_SMALL_STEP_SECONDS.unsigned_abs(),
            "never early: an entry's time is {lead:?} ahead of the true time"
        );
    }
}
