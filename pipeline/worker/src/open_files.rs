//! Raises the limit on open files, and derives from it how many attempts a worker can run.

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// The descriptors that belong to no attempt, such as the lock files and the connections to NATS and Kubernetes.
const RESERVED_DESCRIPTORS: u64 = 64;

/// A value of `RLIMIT_NOFILE`.
#[derive(Clone, Copy)]
pub(crate) struct OpenFileLimit {
    soft_limit: u64,
    pub hard_limit: u64,
}

impl OpenFileLimit {
    pub fn read_limit() -> nix::Result<Self> {
        let (soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
        Ok(Self { soft_limit, hard_limit })
    }

    pub fn raise_soft_limit(self) {
        if let Err(error) = setrlimit(Resource::RLIMIT_NOFILE, self.hard_limit, self.hard_limit) {
            tracing::warn!("cannot raise the limit on open files to {}: {error}", self.hard_limit);
        }
    }

    pub fn restore_limit(self) -> nix::Result<()> {
        setrlimit(Resource::RLIMIT_NOFILE, self.soft_limit, self.hard_limit)
    }

    pub fn get_max_slots(self, descriptors_per_attempt: u64) -> u32 {
        let max_slots =
            self.hard_limit.saturating_sub(RESERVED_DESCRIPTORS) / descriptors_per_attempt;
        u32::try_from(max_slots.max(1)).unwrap_or(u32::MAX)
    }
}
