use std::time::Duration;

use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};
use stagger_state::Replica;
use tokio::task::block_in_place;

/// The lock wait before `block_in_place` is used. It is far below the election timeout, and above the time to apply a typical entry.
const INLINE_LOCK_TIMEOUT: Duration = Duration::from_millis(5);

/// Applying a large entry holds the lock for seconds. A waiting thread first moves its other tasks to another thread
/// with `block_in_place`. Otherwise Raft heartbeats would stop and the leader would lose leadership.
#[derive(Default)]
pub(crate) struct SharedReplica(RwLock<Replica>);

impl SharedReplica {
    pub fn acquire_read_lock(&self) -> RwLockReadGuard<'_, Replica> {
        self.0.try_read_for(INLINE_LOCK_TIMEOUT).unwrap_or_else(|| block_in_place(|| self.0.read()))
    }

    pub fn acquire_write_lock(&self) -> RwLockWriteGuard<'_, Replica> {
        self.0
            .try_write_for(INLINE_LOCK_TIMEOUT)
            .unwrap_or_else(|| block_in_place(|| self.0.write()))
    }
}
