//! Stores the pools and the retry budgets.

use std::collections::BTreeSet;
use std::time::Duration;

use imbl::OrdMap;
use minicbor::{Decode, Encode};
use stagger_model::{JobName, PoolName, PoolSpec, Team, format};

use super::pool::ResourcePool;
use super::retry_budget::{BudgetScope, RESERVE_PERMITS, RetryBudget, RetryPermit};

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct PoolStore {
    #[cbor(n(0), with = "format::foreign")]
    pools: OrdMap<PoolName, ResourcePool>,
    #[cbor(n(1), with = "format::foreign")]
    budgets: OrdMap<BudgetScope, RetryBudget>,
}

impl PoolStore {
    pub fn get_pool(&self, name: &PoolName) -> Option<&ResourcePool> {
        self.pools.get(name)
    }

    pub fn get_pool_mut(&mut self, name: &PoolName) -> Option<&mut ResourcePool> {
        self.pools.get_mut(name)
    }

    /// Lists all pools, including the retired ones.
    pub fn list_pools(&self) -> impl Iterator<Item = (&PoolName, &ResourcePool)> {
        self.pools.iter()
    }

    pub fn upsert_pool(&mut self, name: PoolName, spec: PoolSpec, is_watched: bool) {
        match self.pools.get_mut(&name) {
            Some(pool) => pool.update_spec(spec, is_watched),
            None => {
                self.pools.insert(name, ResourcePool::new(spec, is_watched));
            }
        }
    }

    /// Retires the pools `names`, and deletes each retired pool that is not in `pools_in_use`.
    pub fn remove_pools_when_unused<'a>(
        &mut self,
        names: &[PoolName],
        pools_in_use: impl Iterator<Item = &'a PoolName>,
    ) {
        for name in names {
            if let Some(pool) = self.pools.get_mut(name) {
                // Clear the pause, because a removed pool cannot be resumed.
                (pool.is_retired, pool.is_paused) = (true, false);
            }
        }
        let retired_pools = self.pools.iter().filter(|(_, pool)| pool.is_retired);
        let mut unused_pools: BTreeSet<_> = retired_pools.map(|(name, _)| name.clone()).collect();
        for name in pools_in_use {
            unused_pools.remove(name);
        }
        for name in unused_pools {
            self.pools.remove(&name);
            let scopes =
                Vec::from_iter(self.list_team_budgets(&name).map(|(scope, _)| scope.clone()));
            scopes.iter().for_each(|scope| self.remove_budget(scope));
            self.remove_budget(&BudgetScope::Pool(name));
        }
    }

    fn list_team_budgets<'a>(
        &'a self,
        pool: &'a PoolName,
    ) -> impl Iterator<Item = (&'a BudgetScope, &'a RetryBudget)> {
        // The pool's scopes are adjacent, so any one of them is a starting point for a scan in both directions.
        let scope = BudgetScope::PoolTeam(pool.clone(), Team::default());
        let is_in_pool = move |(scope, _): &(&BudgetScope, &RetryBudget)| matches!(scope, BudgetScope::PoolTeam(name, _) if name == pool);
        let preceding_budgets = self.budgets.range(..scope.clone()).rev().take_while(is_in_pool);
        preceding_budgets.chain(self.budgets.range(scope..).take_while(is_in_pool))
    }

    fn get_budget_percentage(&self, scope: &BudgetScope) -> Option<u32> {
        match scope.get_pool() {
            Some(pool) => self.pools.get(pool)?.spec.retry_budget,
            None => Some(PoolSpec::DEFAULT_RETRY_BUDGET),
        }
    }

    /// Returns the smallest number of permits that a team has in `pool`, or `None` if the pool's budget is unlimited.
    pub fn count_remaining_retries(&self, pool: &PoolName, now: Duration) -> Option<u32> {
        let counts =
            self.list_team_budgets(pool).map(|(_, budget)| budget.count_available_permits(now));
        self.pools.get(pool)?.spec.retry_budget.map(|_| counts.min().unwrap_or(RESERVE_PERMITS))
    }

    /// Returns the number of permits that `team` has in `pool`, or `None` if the pool's budget is unlimited.
    pub fn count_team_retries(&self, pool: &PoolName, team: &Team, now: Duration) -> Option<u32> {
        self.pools.get(pool)?.spec.retry_budget?;
        let budget = self.budgets.get(&BudgetScope::PoolTeam(pool.clone(), team.clone()));
        Some(budget.map_or(RESERVE_PERMITS, |budget| budget.count_available_permits(now)))
    }

    /// Returns the monotonic time at which the reserve of `team` in `pool` has a permit.
    pub fn get_next_permit_time(&self, pool: &PoolName, team: &Team) -> Option<Duration> {
        let budget = self.budgets.get(&BudgetScope::PoolTeam(pool.clone(), team.clone()))?;
        Some(budget.get_next_reserve_permit_time())
    }

    /// Credits `scope` when a first attempt starts, and returns it. A task with zero `retries` and no pool needs no budget.
    pub fn credit_first_attempt(
        &mut self,
        scope: BudgetScope,
        retries: u32,
    ) -> Option<BudgetScope> {
        let percentage = self
            .get_budget_percentage(&scope)
            .filter(|_| retries > 0 || scope.get_pool().is_some())?;
        self.budgets.entry(scope.clone()).or_default().add_credit(percentage);
        Some(scope)
    }

    /// Returns the job that last acquired a permit from the budget of `scope`.
    pub fn get_last_served_job(&self, scope: &BudgetScope) -> Option<&JobName> {
        self.budgets.get(scope)?.last_served_job.as_ref()
    }

    /// Acquires a permit for a retry of `job`. If none is available, returns the monotonic time of the next permit as the error.
    pub fn acquire_permit(
        &mut self,
        scope: &BudgetScope,
        job: &JobName,
        now: Duration,
    ) -> Result<RetryPermit, Duration> {
        let is_limited = self.get_budget_percentage(scope).is_some();
        let budget = self.budgets.entry(scope.clone()).or_default();
        let permit = if is_limited {
            budget.acquire_permit(now).ok_or_else(|| budget.get_next_reserve_permit_time())?
        } else {
            RetryPermit::Unlimited
        };
        budget.last_served_job = Some(job.clone());
        Ok(permit)
    }

    pub fn release_permit(&mut self, scope: &BudgetScope, permit: RetryPermit) {
        if let Some(budget) = self.budgets.get_mut(scope) {
            budget.release_permit(permit);
        }
    }

    pub fn remove_budget(&mut self, scope: &BudgetScope) {
        self.budgets.remove(scope);
    }
}
