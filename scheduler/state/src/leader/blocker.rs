use std::fmt;

use minicbor::{Decode, Encode};
use stagger_model::{Diagnosis, Remedy, Timestamp};

/// The reason that the leader starts no launches. Launches that become due while it is blocked are caught up afterwards.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub enum LaunchBlockReason {
    /// `stagger up` has not loaded its files, or is stopping.
    #[n(0)]
    Standby,
    #[n(1)]
    NoStream(#[n(0)] String),
    #[n(2)]
    ClockSkew,
    #[n(3)]
    ClockJumped {
        #[n(0)]
        from: Timestamp,
    },
    /// The wall clock has advanced more than the boot clock, and no other server confirms its time.
    #[n(4)]
    ClockStepped,
}

impl LaunchBlockReason {
    pub fn is_clock_fault(&self) -> bool {
        matches!(self, Self::ClockSkew | Self::ClockJumped { .. } | Self::ClockStepped)
    }

    pub fn diagnose_block(&self) -> Diagnosis {
        let (cause, remedy) = match self {
            Self::Standby => ("the server is starting or stopping".into(), None),
            Self::NoStream(reason) => (reason.clone(), None),
            Self::ClockSkew => {
                let limit = super::clock::MAX_CLOCK_SKEW;
                (
                    format!(
                        "clock skew between the leader and the other servers exceeds the limit of {limit:?}"
                    ),
                    Some("synchronize the servers' clocks with NTP".into()),
                )
            }
            Self::ClockStepped => {
                let limit = stagger_model::format_duration(super::clock::MAX_CLOCK_STEP);
                (
                    format!("the clock has jumped forward by more than {limit}"),
                    Some(Remedy::ConfirmClockStep),
                )
            }
            Self::ClockJumped { from } => {
                let from = from.truncate_to_second();
                (
                    format!("the clock is more than 30 days ahead of the last log entry ({from})"),
                    Some(Remedy::ConfirmClockJump),
                )
            }
        };
        Diagnosis { cause: format!("launching is blocked: {cause}"), remedy }
    }
}

impl fmt::Display for LaunchBlockReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.diagnose_block())
    }
}
