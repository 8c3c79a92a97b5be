//! A semaphore that no tenant can monopolize.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::Tenant;

/// Any tenant may use all of `shared_count` permits. `reserved_count` more are only for tenants that hold none.
/// A free permit goes to the waiting tenant that holds the fewest, and then to the one that was served least recently.
pub struct FairSemaphore {
    shared_count: usize,
    reserved_count: usize,
    state: Mutex<SemaphoreState>,
}

struct SemaphoreState {
    held_count: usize,
    last_sequence: u64,
    /// Has only the tenants that hold or await a permit.
    tenants: BTreeMap<Tenant, TenantState>,
}

struct TenantState {
    held_count: usize,
    /// The sequence number of the tenant's last permit, or of its first request.
    served_sequence: u64,
    waiters: BTreeMap<u64, oneshot::Sender<()>>,
}

/// Dropping it releases the permit, or cancels the request for one.
pub struct FairPermit<'a> {
    semaphore: &'a FairSemaphore,
    tenant: Tenant,
    sequence: u64,
}

impl FairSemaphore {
    pub const fn new(shared_count: usize, reserved_count: usize) -> Self {
        let state = SemaphoreState { held_count: 0, last_sequence: 0, tenants: BTreeMap::new() };
        Self { shared_count, reserved_count, state: Mutex::new(state) }
    }

    pub async fn acquire_permit(&self, tenant: &Tenant) -> FairPermit<'_> {
        let (sender, receiver) = oneshot::channel();
        let permit = {
            let mut state = self.state.lock();
            state.last_sequence += 1;
            let sequence = state.last_sequence;
            let new_tenant =
                TenantState { held_count: 0, served_sequence: sequence, waiters: BTreeMap::new() };
            let tenant_state = state.tenants.entry(tenant.clone()).or_insert(new_tenant);
            tenant_state.waiters.insert(sequence, sender);
            self.grant_permits(&mut state);
            FairPermit { semaphore: self, tenant: tenant.clone(), sequence }
        };
        receiver.await.expect("a waiter's sender is dropped only with its permit");
        permit
    }

    fn grant_permits(&self, state: &mut SemaphoreState) {
        while let Some(tenant) = (state.tenants.values_mut())
            .filter(|tenant| !tenant.waiters.is_empty())
            .min_by_key(|tenant| (tenant.held_count, tenant.served_sequence))
            && state.held_count
                < self.shared_count + if tenant.held_count == 0 { self.reserved_count } else { 0 }
            && let Some((_, waiter)) = tenant.waiters.pop_first()
        {
            state.held_count += 1;
            state.last_sequence += 1;
            tenant.held_count += 1;
            tenant.served_sequence = state.last_sequence;
            waiter.send(()).ok();
        }
    }
}

impl Drop for FairPermit<'_> {
    fn drop(&mut self) {
        let state = &mut *self.semaphore.state.lock();
        let tenant = state.tenants.get_mut(&self.tenant).expect("the tenant has this permit");
        if tenant.waiters.remove(&self.sequence).is_none() {
            tenant.held_count -= 1;
            state.held_count -= 1;
        }
        if tenant.held_count == 0 && tenant.waiters.is_empty() {
            state.tenants.remove(&self.tenant);
        }
        self.semaphore.grant_permits(state);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;
    use crate::create_tenant;

    #[test]
    fn reserves_permits_for_tenants_that_hold_none() {
        let semaphore = FairSemaphore::new(2, 1);
        let permits = ["a", "a", "a", "b", "b", "c"]
            .map(|team| semaphore.acquire_permit(&create_tenant(team)).now_or_never());
        assert_eq!(
            permits.each_ref().map(Option::is_some),
            [true, true, false, true, false, false]
        );
        drop(permits);
        let state = semaphore.state.lock();
        assert_eq!((state.held_count, state.tenants.len()), (0, 0));
    }

    #[test]
    fn serves_tenants_in_rotation_regardless_of_queue_lengths() {
        let semaphore = FairSemaphore::new(1, 0);
        let tenants = ["a", "a", "a", "a", "b", "b", "c"].map(create_tenant);
        let mut requests = Vec::from_iter(
            tenants.iter().map(|tenant| semaphore.acquire_permit(tenant).boxed().fuse()),
        );
        let mut order = Vec::new();
        while order.len() < tenants.len() {
            let permits = Vec::from_iter(requests.iter_mut().filter_map(FutureExt::now_or_never));
            assert_eq!(permits.len(), 1);
            order.push(permits[0].tenant.clone());
        }
        assert_eq!(order, ["a", "a", "b", "c", "a", "b", "a"].map(create_tenant));
    }

    #[test]
    fn releases_permit_that_was_granted_to_cancelled_request() {
        let (semaphore, tenant) = (FairSemaphore::new(1, 0), create_tenant("a"));
        let permit = semaphore.acquire_permit(&tenant).now_or_never();
        let mut request = semaphore.acquire_permit(&tenant).boxed();
        assert!(request.as_mut().now_or_never().is_none());
        drop(permit);
        drop(request);
        assert!(semaphore.acquire_permit(&tenant).now_or_never().is_some());
    }
}
