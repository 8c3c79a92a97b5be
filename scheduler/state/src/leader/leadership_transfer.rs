//! Decides which voters have a correct clock, when a leader transfers leadership, and to which voter.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use minicbor::{Decode, Encode};
use stagger_model::{Timestamp, format_duration};

use super::clock::{ClockReading, MAX_CLOCK_SKEW, compute_distance};
use crate::{ClusterVersion, LaunchBlockReason, StateDigest};

/// The status in every peer response.
#[derive(Clone, Copy, Debug, Encode, Decode)]
pub struct PeerStatus {
    #[n(0)]
    pub clock: ClockReading,
    #[n(1)]
    pub has_bus: bool,
    /// The newest format version that the server supports.
    #[n(2)]
    pub version: u8,
    /// The digest of the server's latest snapshot.
    #[n(3)]
    pub digest: Option<StateDigest>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeadershipTransferReason {
    BusDisconnected,
    ClockSkew,
}

impl fmt::Display for LeadershipTransferReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::BusDisconnected => f.write_str("the NATS connection is down"),
            Self::ClockSkew => write!(
                f,
                "the local clock differs from the other servers by more than {MAX_CLOCK_SKEW:?}"
            ),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClockFault {
    AheadOfPeers(Duration),
    BehindPeers(Duration),
    UnconfirmedStep(Duration),
    /// The clock has stepped back. The scheduled times up to the last entry have been launched, so no job is due.
    BehindLog(Duration),
}

/// Writes the predicate of a sentence whose subject is the clock.
impl fmt::Display for ClockFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let format_seconds = |duration: Duration| {
            format_duration(Duration::from_secs(duration.as_secs_f64().round() as u64))
        };
        let peer_remedy = "so it launches nothing: synchronize the servers' clocks with NTP";
        let step_remedy = "correct it, or run `stagger cluster confirm-clock` if it is correct";
        match *self {
            Self::AheadOfPeers(skew) => {
                write!(f, "is {} ahead of the other servers, {peer_remedy}", format_seconds(skew))
            }
            Self::BehindPeers(skew) => {
                write!(f, "is {} behind the other servers, {peer_remedy}", format_seconds(skew))
            }
            Self::UnconfirmedStep(step) => {
                write!(f, "has jumped forward by {}: {step_remedy}", format_seconds(step))
            }
            Self::BehindLog(lag) => write!(
                f,
                "is {} behind the last log entry, and no scheduled time launches twice, so jobs wait until it has caught up: {step_remedy}",
                format_seconds(lag)
            ),
        }
    }
}

/// The leader's view of the voters at one time.
pub struct VoterStatuses<Id> {
    pub local_clock: ClockReading,
    /// The number of voters, including the leader and unreachable voters.
    pub voter_count: usize,
    /// The other voters that have responded recently.
    pub peers: Vec<(Id, PeerStatus)>,
    /// The last clock of each remaining voter that has ever responded, extrapolated to the current time.
    pub unresponsive_peer_clocks: Vec<ClockReading>,
}

impl<Id: Copy> VoterStatuses<Id> {
    /// Returns the newest version that every voter supports, or `None` if a voter has not responded recently.
    pub fn find_common_version(&self, local_version: u8) -> Option<ClusterVersion> {
        let versions = self.peers.iter().map(|(_, peer)| peer.version);
        (self.peers.len() + 1 == self.voter_count)
            .then(|| ClusterVersion(versions.fold(local_version, u8::min)))
    }

    /// Returns the reason that the local clock must not launch jobs or stamp entries.
    pub fn find_clock_blocker(&self) -> Option<LaunchBlockReason> {
        if self.has_clock_skew() {
            Some(LaunchBlockReason::ClockSkew)
        } else {
            (!self.is_clock_confirmed(&self.local_clock)).then_some(LaunchBlockReason::ClockStepped)
        }
    }

    /// Returns the local wall-clock time, or an estimate from the log if that clock has a blocker.
    pub fn get_trusted_time(&self) -> Timestamp {
        self.find_clock_blocker().and(self.local_clock.log_time).unwrap_or(self.local_clock.wall)
    }

    /// Lists the faults of the leader, whose ID is `local_id`, and of the voters that have responded recently.
    pub fn list_clock_faults(
        &self,
        local_id: Id,
        last_entry_at: Option<Timestamp>,
    ) -> Vec<(Id, ClockFault)> {
        let reference = self.select_reference_clock();
        let find_skew = |clock: ClockReading| {
            let skew = compute_distance(clock.wall, reference.wall);
            (skew > MAX_CLOCK_SKEW).then_some(if clock.wall > reference.wall {
                ClockFault::AheadOfPeers(skew)
            } else {
                ClockFault::BehindPeers(skew)
            })
        };
        let clock = self.local_clock;
        let lag = last_entry_at.map_or_default(|at| at.get_duration_since(clock.wall));
        let local_fault = find_skew(clock)
            .or((!self.is_clock_confirmed(&clock))
                .then_some(ClockFault::UnconfirmedStep(clock.unconfirmed_step)))
            .or((lag > MAX_CLOCK_SKEW).then_some(ClockFault::BehindLog(lag)));
        let peer_faults = self.peers.iter().map(|&(id, peer)| (id, find_skew(peer.clock)));
        let faults = [(local_id, local_fault)].into_iter().chain(peer_faults);
        faults.filter_map(|(id, fault)| Some((id, fault?))).collect()
    }

    pub fn find_transfer_reason(&self, is_bus_connected: bool) -> Option<LeadershipTransferReason> {
        if !is_bus_connected && self.iter_synchronized_peers().any(|(_, peer)| peer.has_bus) {
            Some(LeadershipTransferReason::BusDisconnected)
        } else {
            self.has_clock_skew().then_some(LeadershipTransferReason::ClockSkew)
        }
    }

    /// Lists the peers with a correct clock: first those connected to NATS, and then by ascending replication lag.
    pub fn list_transfer_targets(&self, get_lag: impl Fn(Id) -> Option<u64>) -> Vec<Id> {
        let mut peers: Vec<_> = self.iter_synchronized_peers().collect();
        peers.sort_by_cached_key(|&(id, peer)| (!peer.has_bus, get_lag(id).unwrap_or(u64::MAX)));
        peers.into_iter().map(|(id, _)| id).collect()
    }

    fn iter_synchronized_peers(&self) -> impl Iterator<Item = (Id, PeerStatus)> {
        let reference = self.select_reference_clock();
        self.peers.iter().copied().filter(move |(_, peer)| peer.clock.agrees_with(&reference))
    }

    fn has_clock_skew(&self) -> bool {
        !self.local_clock.agrees_with(&self.select_reference_clock())
    }

    /// An entry that is proposed without a quorum can still commit later, so the unresponsive voters then count too.
    fn iter_clocks(&self) -> impl Iterator<Item = &ClockReading> {
        let has_quorum = self.peers.len() + 1 > self.voter_count / 2;
        [&self.local_clock]
            .into_iter()
            .chain(self.peers.iter().map(|(_, peer)| &peer.clock))
            .chain(self.unresponsive_peer_clocks.iter().filter(move |_| !has_quorum))
    }

    /// Returns whether some voter has the time of `clock` without a large step. That confirms the step of a resumed VM.
    fn is_clock_confirmed(&self, clock: &ClockReading) -> bool {
        self.iter_clocks().any(|other| other.agrees_with(clock) && !other.exceeds_step_limit())
    }

    /// Prefers a confirmed clock, then the clock of a majority, and then the clock that is closest to the log's time.
    /// The order is the same on every voter, so two servers that disagree do not transfer leadership to each other.
    fn select_reference_clock(&self) -> ClockReading {
        // A server that has restarted lacks its downtime, so the latest estimate is the most accurate.
        let log_time = self.iter_clocks().filter_map(|clock| clock.log_time).max();
        let get_sort_key = |clock: &&ClockReading| {
            let matching_count =
                self.iter_clocks().filter(|other| other.agrees_with(clock)).count();
            (
                Reverse((self.is_clock_confirmed(clock), matching_count > self.voter_count / 2)),
                log_time.map(|log_time| compute_distance(clock.wall, log_time)),
                clock.wall,
            )
        };
        *self.iter_clocks().min_by_key(get_sort_key).unwrap_or(&self.local_clock)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 24 * 3_600;

    /// The log's time is 0, and the clock has not stepped.
    fn create_reading(seconds: i64) -> ClockReading {
        ClockReading {
            wall: Timestamp::from_seconds(seconds),
            log_time: Some(Timestamp::default()),
            unconfirmed_step: Duration::ZERO,
        }
    }

    fn create_stepped_reading(seconds: i64) -> ClockReading {
        ClockReading { unconfirmed_step: Duration::from_hours(24), ..create_reading(seconds) }
    }

    /// The first of `clocks` is the leader's, and the index of a clock is the ID of its voter.
    fn create_three_voters(clocks: &[ClockReading]) -> VoterStatuses<u64> {
        let mut statuses = create_voter_statuses(3, &vec![(0, true); clocks.len() - 1]);
        statuses.local_clock = clocks[0];
        for ((id, peer), &clock) in statuses.peers.iter_mut().zip(&clocks[1..]) {
            (*id, peer.clock) = (*id + 1, clock);
        }
        statuses
    }

    /// Each element of `peers` is a clock's offset from the local clock in seconds, and whether the peer has NATS.
    fn create_voter_statuses(voter_count: usize, peers: &[(i64, bool)]) -> VoterStatuses<u64> {
        let peers = peers.iter().map(|&(offset_seconds, has_bus)| PeerStatus {
            clock: create_reading(offset_seconds),
            has_bus,
            version: stagger_model::format::VERSION,
            digest: None,
        });
        VoterStatuses {
            local_clock: create_reading(0),
            unresponsive_peer_clocks: Vec::new(),
            voter_count,
            peers: (0..).zip(peers).collect(),
        }
    }

    #[test]
    fn reports_clock_skew_only_against_majority() {
        let peers = [(60, true), (61, true)];
        assert_eq!(
            create_voter_statuses(3, &peers).find_transfer_reason(true),
            Some(LeadershipTransferReason::ClockSkew)
        );
        assert!(!create_voter_statuses(4, &peers).has_clock_skew());
        assert!(!create_voter_statuses(3, &[(60, true), (-60, true)]).has_clock_skew());
        assert!(!create_voter_statuses(3, &[(2, true), (2, true)]).has_clock_skew());
    }

    #[test]
    fn trusts_clock_closest_to_log_when_two_servers_disagree() {
        for seconds in [3, -3, 3 * DAY, -3 * DAY] {
            let (correct, skewed) = (create_reading(0), create_reading(seconds));
            let skew = Duration::from_secs(seconds.unsigned_abs());
            let fault = if seconds > 0 {
                ClockFault::AheadOfPeers(skew)
            } else {
                ClockFault::BehindPeers(skew)
            };

            let statuses = create_three_voters(&[correct, skewed]);
            assert_eq!(statuses.find_clock_blocker(), None);
            assert_eq!(statuses.list_clock_faults(0, None), [(1, fault)]);
            assert!(statuses.list_transfer_targets(Some).is_empty());

            let statuses = create_three_voters(&[skewed, correct]);
            assert_eq!(statuses.find_clock_blocker(), Some(LaunchBlockReason::ClockSkew));
            assert_eq!(statuses.list_clock_faults(0, None), [(0, fault)]);
            assert_eq!(statuses.list_transfer_targets(Some), [1]);
        }
        let statuses = create_three_voters(&[create_reading(2), create_reading(0)]);
        assert_eq!(statuses.list_clock_faults(0, None), []);
    }

    #[test]
    fn uses_log_time_of_peer_after_leader_downtime() {
        let log_time = Some(Timestamp::from_seconds(-DAY));
        let restarted_leader = ClockReading { log_time, ..create_reading(-DAY) };
        assert!(create_three_voters(&[restarted_leader, create_reading(0)]).has_clock_skew());
    }

    #[test]
    fn stays_blocked_when_peers_stop_responding() {
        let mut statuses = create_three_voters(&[create_reading(3 * DAY)]);
        statuses.unresponsive_peer_clocks = vec![create_reading(0)];
        assert_eq!(statuses.find_clock_blocker(), Some(LaunchBlockReason::ClockSkew));
    }

    #[test]
    fn accepts_step_only_if_peer_without_step_agrees() {
        let find_blocker = |clocks| create_three_voters(clocks).find_clock_blocker();
        let (stepped, correct) = (create_stepped_reading(DAY), create_reading(0));
        let (all_stepped, two_stepped) = ([stepped; 3], [stepped, stepped, correct]);
        assert_eq!(find_blocker(&all_stepped), Some(LaunchBlockReason::ClockStepped));
        assert_eq!(find_blocker(&two_stepped), Some(LaunchBlockReason::ClockSkew));
        let resumed_vm = [create_stepped_reading(0), correct];
        assert_eq!(find_blocker(&resumed_vm), None);
    }

    #[test]
    fn reports_clock_behind_last_entry() {
        let list_faults = |seconds| {
            create_three_voters(&[create_reading(0); 3])
                .list_clock_faults(0, Some(Timestamp::from_seconds(seconds)))
        };
        assert_eq!(list_faults(2), []);
        assert_eq!(list_faults(3), [(0, ClockFault::BehindLog(Duration::from_secs(3)))]);
    }

    #[test]
    fn transfers_leadership_without_bus_only_to_connected_synchronized_peer() {
        let find_reason = |peers| create_voter_statuses(3, peers).find_transfer_reason(false);
        assert_eq!(
            find_reason(&[(0, false), (0, true)]),
            Some(LeadershipTransferReason::BusDisconnected)
        );
        assert_eq!(find_reason(&[(0, false), (60, true)]), None);
    }

    #[test]
    fn orders_targets_by_bus_connection_and_lag() {
        let statuses = create_voter_statuses(5, &[(0, false), (0, true), (0, true), (60, true)]);
        assert_eq!(statuses.list_transfer_targets(|id| (id != 1).then_some(id)), [2, 1, 0]);
        let statuses = create_voter_statuses(5, &[(0, true), (60, true), (60, true), (60, true)]);
        assert_eq!(statuses.list_transfer_targets(Some), [1, 2, 3]);
    }
}
