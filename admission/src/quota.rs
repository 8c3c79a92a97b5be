//! A quota for resources that a client can hold indefinitely, so that waiting for them would be futile.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Tenant;

/// Admits a tenant only while it uses less than is free. One tenant can thus use half of `capacity`, and the next one a quarter.
pub struct FairQuota {
    capacity: usize,
    usage: Mutex<QuotaUsage>,
}

#[derive(Default)]
struct QuotaUsage {
    total: usize,
    by_tenant: BTreeMap<Tenant, usize>,
}

pub struct QuotaPermit {
    quota: Arc<FairQuota>,
    tenant: Tenant,
    amount: usize,
}

impl FairQuota {
    pub fn new(capacity: usize) -> Arc<Self> {
        Arc::new(Self { capacity, usage: Mutex::default() })
    }

    /// The decision does not depend on `amount`, so no request is too large to ever be admitted.
    pub fn try_acquire_permit(
        self: &Arc<Self>,
        tenant: &Tenant,
        amount: usize,
    ) -> Option<QuotaPermit> {
        let mut usage = self.usage.lock();
        let tenant_usage = usage.by_tenant.get(tenant).copied().unwrap_or(0);
        (tenant_usage + usage.total < self.capacity).then(|| {
            usage.replace_amount(tenant, 0, amount);
            QuotaPermit { quota: self.clone(), tenant: tenant.clone(), amount }
        })
    }
}

impl QuotaUsage {
    fn replace_amount(&mut self, tenant: &Tenant, old_amount: usize, new_amount: usize) {
        self.total = self.total - old_amount + new_amount;
        let tenant_usage = self.by_tenant.remove(tenant).unwrap_or(0) - old_amount + new_amount;
        if tenant_usage > 0 {
            self.by_tenant.insert(tenant.clone(), tenant_usage);
        }
    }
}

impl QuotaPermit {
    /// Records the current usage of an admitted request. It affects only later admissions.
    pub fn set_amount(&mut self, amount: usize) {
        self.quota.usage.lock().replace_amount(&self.tenant, self.amount, amount);
        self.amount = amount;
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        self.set_amount(0);
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use super::*;
    use crate::create_tenant;

    #[test]
    fn leaves_half_of_remainder_to_other_tenants() {
        let quota = FairQuota::new(16);
        let permits = ["a", "b", "c", "d", "e", "f"].map(|team| {
            Vec::from_iter(iter::from_fn(|| quota.try_acquire_permit(&create_tenant(team), 1)))
        });
        assert_eq!(permits.each_ref().map(Vec::len), [8, 4, 2, 1, 1, 0]);
        drop(permits);
        let usage = quota.usage.lock();
        assert_eq!((usage.total, usage.by_tenant.len()), (0, 0));
    }

    #[test]
    fn counts_growth_of_admitted_request() {
        let (quota, tenant) = (FairQuota::new(16), create_tenant("a"));
        let mut permit = quota.try_acquire_permit(&tenant, 1).unwrap();
        let results = [7, 8].map(|amount| {
            permit.set_amount(amount);
            quota.try_acquire_permit(&tenant, 1).is_some()
        });
        assert_eq!(results, [true, false]);
    }
}
