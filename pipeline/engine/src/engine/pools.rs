//! Edits and lists the pools.

use stagger_model::{LaunchName, PauseRecord, PoolEventKind, PoolName, PoolSpec, Team};

use super::Engine;
use super::pool_events::BreakerTrigger;
use crate::pools::BudgetScope;
use crate::runs::OpenRun;

impl Engine {
    /// Lists the name, spec and `is_watched` flag of each pool that is not retired.
    pub fn list_pools(&self) -> impl Iterator<Item = (&PoolName, &PoolSpec, bool)> {
        self.pools
            .list_pools()
            .filter(|(_, pool)| !pool.is_retired)
            .map(|(name, pool)| (name, &pool.spec, pool.is_watched))
    }

    pub fn list_tripped_pools(&self) -> impl Iterator<Item = &PoolName> {
        self.pools
            .list_pools()
            .filter(|(_, pool)| pool.is_held(self.now.monotonic))
            .map(|(name, _)| name)
    }

    /// Lists the teams whose own breaker is tripped in a pool that [`Self::list_tripped_pools`] omits.
    pub fn list_tripped_teams(&self) -> impl Iterator<Item = (&PoolName, &Team)> {
        let now = self.now.monotonic;
        let pools = self.pools.list_pools().filter(move |(_, pool)| !pool.is_held(now));
        pools.flat_map(move |(name, pool)| {
            pool.list_tripped_teams(now).map(move |team| (name, team))
        })
    }

    pub fn get_pool_spec(&self, name: &PoolName) -> Option<&PoolSpec> {
        self.pools.get_pool(name).filter(|pool| !pool.is_retired).map(|pool| &pool.spec)
    }

    pub fn upsert_pool(&mut self, name: PoolName, spec: PoolSpec, is_watched: bool) {
        self.record_pool_edit(&name, &spec);
        self.pools.upsert_pool(name.clone(), spec, is_watched);
        self.record_breaker_transitions(&name, BreakerTrigger::Edit);
        self.revision += 1;
        self.admit_deferred_retries(&BudgetScope::Pool(name));
        self.run_deferred_actions();
    }

    pub fn remove_pools(&mut self, names: &[PoolName]) {
        if names.is_empty() {
            return;
        }
        self.revision += 1;
        names.iter().for_each(|name| self.push_pool_event(name, PoolEventKind::Removed, None));
        let tasks = self.runs.list_runs().flat_map(|run| &run.pipeline.tasks);
        self.pools.remove_pools_when_unused(names, tasks.filter_map(|task| task.pool.as_ref()));
    }

    pub fn is_pool_paused(&self, name: &PoolName) -> bool {
        self.pools.get_pool(name).is_some_and(|pool| pool.is_paused)
    }

    /// Lists the open runs that have an unfinished task in the pool `name`.
    pub fn list_runs_in_pool<'a>(
        &'a self,
        name: &'a PoolName,
    ) -> impl Iterator<Item = &'a LaunchName> {
        let uses_pool = move |run: &&OpenRun| {
            let mut tasks = (0..run.tasks.len() as u32).filter(|&task| run.is_task_pending(task));
            tasks.any(|task| run.get_task(task).pool.as_ref() == Some(name))
        };
        self.runs.list_runs().filter(uses_pool).map(|run| &run.launch)
    }

    /// Returns whether the pool `name` was not already paused.
    pub fn pause_pool(&mut self, name: &PoolName, actor: &str) -> bool {
        let record = PauseRecord { at: self.now.wall, actor: actor.into(), note: None };
        self.pause_pool_with_record(name, record)
    }

    /// Like [`Self::pause_pool`], except that a `record` with a note replaces that of a paused pool, which counts as a change.
    pub fn pause_pool_with_record(&mut self, name: &PoolName, record: PauseRecord) -> bool {
        let (pool, note) = (self.pools.get_pool_mut(name), record.note.as_deref().map(Into::into));
        let has_changed = pool.is_some_and(|pool| pool.start_pause(record, self.now.monotonic));
        if has_changed {
            self.push_pool_event(name, PoolEventKind::Paused, note);
        }
        has_changed
    }

    pub fn get_pool_pause(&self, name: &PoolName) -> Option<PauseRecord> {
        self.pools.get_pool(name)?.get_pause_record().cloned()
    }

    /// Ends the pause of the pool `name` and resets its breakers. Returns whether either limited the pool.
    pub fn resume_pool(&mut self, name: &PoolName) -> bool {
        if self.is_pool_paused(name) {
            self.push_pool_event(name, PoolEventKind::Resumed, None);
        }
        let (now, pool) = (self.now.monotonic, self.pools.get_pool_mut(name));
        let has_changed = pool.is_some_and(|pool| pool.end_pause_and_reset_breakers(now));
        self.record_breaker_transitions(name, BreakerTrigger::Operator);
        has_changed
    }

    /// Resets the breakers of the pool `name` if any is tripped or ramping up, and returns whether one was.
    pub fn close_pool_breakers(&mut self, name: &PoolName) -> bool {
        let now = self.now.monotonic;
        let pool = self.pools.get_pool_mut(name).filter(|pool| pool.has_limiting_breaker(now));
        let has_changed = pool.map(|pool| pool.reset_breakers(now)).is_some();
        self.record_breaker_transitions(name, BreakerTrigger::Operator);
        has_changed
    }
}
