//! Sizes the connection limits of a server's listeners, so that connections cannot use all of its file descriptors.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use stagger_admission::ConnectionLimiter;
use stagger_cluster::ClusterNode;
use stagger_model::ProblemKind;

/// Longer than the `for` of an alert rule, so that one burst raises an alert.
const PROBLEM_TTL: Duration = Duration::from_mins(10);

pub struct ConnectionLimit {
    protocol: &'static str,
    max_connections: u64,
    /// The limit is also at most the process's open file limit divided by this.
    open_file_divisor: u64,
}

/// Allows one tenant 2,048 concurrent requests.
pub const HTTP_LIMIT: ConnectionLimit =
    ConnectionLimit { protocol: "HTTP", max_connections: 5_120, open_file_divisor: 2 };
/// Allows one tenant 256 sessions.
pub const SQL_LIMIT: ConnectionLimit =
    ConnectionLimit { protocol: "SQL", max_connections: 640, open_file_divisor: 4 };

impl ConnectionLimit {
    pub fn create_limiter(self, node: &ClusterNode) -> nix::Result<Arc<ConnectionLimiter>> {
        let (open_file_limit, _) = getrlimit(Resource::RLIMIT_NOFILE)?;
        let limit = self.max_connections.min(open_file_limit / self.open_file_divisor);
        let description = format!(
            "server {} has closed idle {} connections or rejected a team's, to stay within its limit of {limit}: find the client that opens them{}",
            node.get_server_id(),
            self.protocol,
            if limit < self.max_connections { ", or raise the open file limit" } else { "" }
        );
        let (node, kind) = (node.clone(), ProblemKind::ConnectionLimitReached);
        Ok(ConnectionLimiter::new(limit as usize, move || {
            node.problems.report_transient_problem(kind, description.clone(), PROBLEM_TTL);
        }))
    }
}

/// Raises the soft limit, which is typically 1,024, to the hard limit.
pub fn raise_open_file_limit() -> nix::Result<()> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)
}
