//! Cluster membership: bootstrapping, and adding and removing servers.

mod bootstrap;
mod change;
mod duplicate;
mod seed;

pub(crate) use bootstrap::run_membership_loop;
pub use change::MembershipChange;
pub(crate) use change::{apply_membership_change, finish_interrupted_change};
pub(crate) use duplicate::IdentityClaim;

/// Each additional voter slows every commit, and five voters already tolerate two failures.
pub const MAX_SERVERS: usize = 5;

/// Returns `address` if it is `HOST:PORT`.
pub fn validate_address(address: &str) -> Result<String, String> {
    let has_port = address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let is_valid_authority = !address.contains(['/', '@', '?', '#'])
        && reqwest::Url::parse(&format!("http://{address}")).is_ok();
    if has_port && is_valid_authority {
        Ok(address.into())
    } else {
        Err("expected HOST:PORT, as in 127.0.0.1:7400, with a port from 0 to 65535 and no URL scheme or path".into())
    }
}

/// The timeout for a response to `PeerMessage::Hello`.
pub(crate) const HELLO_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(1);
