//! Caps the connections of a listener. At the cap, a new connection evicts the one that has been idle longest.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use crate::{FairQuota, QuotaPermit, Tenant};

const RETRY_DELAY: Duration = Duration::from_millis(100);
/// TCP keepalive detects a client that became unreachable without closing its connection.
const KEEPALIVE_IDLE_TIME: Duration = Duration::from_secs(60);

pub struct ConnectionLimiter {
    permits: Arc<Semaphore>,
    /// Covers four fifths of the connections, so that authenticated clients cannot prevent Raft or health checks from connecting.
    quota: Arc<FairQuota>,
    idle_connections: Mutex<IdleConnections>,
    report_limit: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct IdleConnections {
    last_sequence: u64,
    /// Ordered by the start of the idle period.
    eviction_tokens: BTreeMap<u64, CancellationToken>,
}

/// The state of one connection. It can be evicted unless it has an [`EvictionGuard`].
pub struct ConnectionSlot {
    limiter: Arc<ConnectionLimiter>,
    eviction_token: CancellationToken,
    activity: Mutex<ConnectionActivity>,
}

enum ConnectionActivity {
    Idle { sequence: u64 },
    Guarded { guard_count: usize },
}

pub struct EvictionGuard {
    slot: Arc<ConnectionSlot>,
    _quota_permit: Option<QuotaPermit>,
}

impl ConnectionLimiter {
    /// `report_limit` is called whenever a connection is evicted, or a tenant is rejected.
    pub fn new(
        max_connections: usize,
        report_limit: impl Fn() + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            permits: Semaphore::new(max_connections).into(),
            quota: FairQuota::new(max_connections * 4 / 5),
            idle_connections: Mutex::default(),
            report_limit: Box::new(report_limit),
        })
    }

    /// Spawns `serve_connection` for each connection, and drops its future on eviction.
    pub async fn run_accept_loop<F: Future<Output: Send> + Send + 'static>(
        self: Arc<Self>,
        listener: TcpListener,
        serve_connection: impl Fn(TcpStream, Arc<ConnectionSlot>) -> F,
    ) -> Infallible {
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                // Accepting can fail temporarily, for example when the process has no free file descriptors.
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            };
            let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_IDLE_TIME);
            SockRef::from(&socket).set_tcp_keepalive(&keepalive).ok();
            let permit = self.acquire_connection_permit().await;
            let slot = self.create_slot();
            let eviction_token = slot.eviction_token.clone();
            let connection = serve_connection(socket, slot);
            tokio::spawn(async move {
                eviction_token.run_until_cancelled(connection).await;
                drop(permit);
            });
        }
    }

    async fn acquire_connection_permit(&self) -> OwnedSemaphorePermit {
        if let Ok(permit) = self.permits.clone().try_acquire_owned() {
            return permit;
        }
        loop {
            self.evict_idle_connection();
            let acquisition = self.permits.clone().acquire_owned();
            if let Ok(Ok(permit)) = tokio::time::timeout(RETRY_DELAY, acquisition).await {
                return permit;
            }
        }
    }

    fn evict_idle_connection(&self) {
        (self.report_limit)();
        let oldest = self.idle_connections.lock().eviction_tokens.pop_first();
        oldest.iter().for_each(|(_, eviction_token)| eviction_token.cancel());
    }

    fn create_slot(self: &Arc<Self>) -> Arc<ConnectionSlot> {
        let eviction_token = CancellationToken::new();
        let activity = self.mark_idle(&eviction_token).into();
        Arc::new(ConnectionSlot { limiter: self.clone(), eviction_token, activity })
    }

    fn mark_idle(&self, eviction_token: &CancellationToken) -> ConnectionActivity {
        let mut connections = self.idle_connections.lock();
        connections.last_sequence += 1;
        let sequence = connections.last_sequence;
        connections.eviction_tokens.insert(sequence, eviction_token.clone());
        ConnectionActivity::Idle { sequence }
    }
}

impl ConnectionSlot {
    /// Prevents eviction, and charges the connection to `tenant`. Returns `None` if `tenant` has used its share.
    pub fn try_admit_tenant(self: &Arc<Self>, tenant: &Tenant) -> Option<EvictionGuard> {
        let Some(permit) = self.limiter.quota.try_acquire_permit(tenant, 1) else {
            (self.limiter.report_limit)();
            return None;
        };
        Some(self.create_guard(Some(permit)))
    }

    /// Prevents eviction without any limit. It is for requests from other servers.
    pub fn prevent_eviction(self: &Arc<Self>) -> EvictionGuard {
        self.create_guard(None)
    }

    /// Restarts the connection's idle period.
    pub fn record_activity(self: &Arc<Self>) {
        drop(self.create_guard(None));
    }

    fn create_guard(self: &Arc<Self>, quota_permit: Option<QuotaPermit>) -> EvictionGuard {
        let mut activity = self.activity.lock();
        match &mut *activity {
            ConnectionActivity::Guarded { guard_count } => *guard_count += 1,
            ConnectionActivity::Idle { sequence } => {
                self.limiter.idle_connections.lock().eviction_tokens.remove(sequence);
                *activity = ConnectionActivity::Guarded { guard_count: 1 };
            }
        }
        EvictionGuard { slot: self.clone(), _quota_permit: quota_permit }
    }
}

impl Drop for EvictionGuard {
    fn drop(&mut self) {
        let mut activity = self.slot.activity.lock();
        match &mut *activity {
            ConnectionActivity::Guarded { guard_count } if *guard_count > 1 => *guard_count -= 1,
            _ => *activity = self.slot.limiter.mark_idle(&self.slot.eviction_token),
        }
    }
}

impl Drop for ConnectionSlot {
    fn drop(&mut self) {
        if let ConnectionActivity::Idle { sequence } = self.activity.get_mut() {
            self.limiter.idle_connections.lock().eviction_tokens.remove(sequence);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::create_tenant;

    #[test]
    fn evicts_unguarded_connections_in_order_of_last_activity() {
        let limiter = ConnectionLimiter::new(10, || {});
        let slots = [(); 3].map(|()| limiter.create_slot());
        let evict_connection = || {
            limiter.evict_idle_connection();
            slots.each_ref().map(|slot| slot.eviction_token.is_cancelled())
        };
        let guard = slots[0].try_admit_tenant(&create_tenant("a"));
        slots[0].record_activity();
        slots[1].record_activity();
        assert_eq!(evict_connection(), [false, false, true]);
        assert_eq!(evict_connection(), [false, true, true]);
        assert_eq!(evict_connection(), [false, true, true]);
        drop(guard);
        assert_eq!(evict_connection(), [true; 3]);

        drop(limiter.create_slot());
        assert!(limiter.idle_connections.lock().eviction_tokens.is_empty());
    }

    #[test]
    fn admits_one_tenant_to_two_fifths_of_connections() {
        let limiter = ConnectionLimiter::new(10, || {});
        let guards = ["a", "a", "a", "a", "a", "b"]
            .map(|team| limiter.create_slot().try_admit_tenant(&create_tenant(team)));
        assert_eq!(guards.each_ref().map(Option::is_some), [true, true, true, true, false, true]);
    }
}
