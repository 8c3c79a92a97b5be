//! Applies an operator's verdict to attempts whose outcome was lost.

use std::collections::BTreeSet;

use minicbor::{Decode, Encode};
use stagger_model::work::AttemptKey;
use stagger_model::{
    ItemSource, LaunchName, OperatorVerdict, Reason, TaskName, TaskState, format_item_name,
    matches_item,
};

use super::Engine;
use crate::error::EngineError;
use crate::runs::{OpenRun, TaskPhase};

/// Selects the `unknown` attempts of a run that a verdict applies to. The default selects all of them.
#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct ResolveScope {
    #[n(0)]
    pub task: Option<TaskName>,
    #[n(1)]
    pub item: Option<String>,
}

impl ResolveScope {
    /// Formats the scope as `load[eu]`, or returns an empty string for the whole run.
    pub fn format_label(&self) -> String {
        let task = self.task.as_ref().map_or("", TaskName::as_str);
        self.item.as_ref().map_or_else(|| task.into(), |item| format!("{task}[{item}]"))
    }
}

/// The tasks and items of one run that a verdict can apply to.
#[derive(Debug, Default, PartialEq)]
pub struct UnresolvedTasks {
    /// The run was open in a restored backup, so one verdict applies to all of its unfinished tasks.
    pub is_whole_run: bool,
    pub outcomes: Vec<(TaskName, Option<String>)>,
}

impl Engine {
    /// Lists each task, or item of a task, whose outcome is unknown. A closed run has none.
    pub fn list_unresolved_tasks(&self, launch: &LaunchName) -> UnresolvedTasks {
        let Some(run) = self.runs.find_run_by_launch(launch) else {
            return UnresolvedTasks::default();
        };
        let outcomes = if run.is_restored {
            let tasks = run.pipeline.tasks.iter().zip(&run.tasks);
            let unfinished =
                tasks.filter(|(_, progress)| !matches!(progress.phase, TaskPhase::Finished(_)));
            unfinished.map(|(task, _)| (task.name.clone(), None)).collect()
        } else {
            let keys = self.attempts.list_unresolved_items(run.id, &self.worker_capacities);
            let get_name = |key| Some(format_item_name(&run.get_item_name(key)?).into());
            keys.map(|key| (run.get_task(key.task).name.clone(), get_name(key))).collect()
        };
        UnresolvedTasks { is_whole_run: run.is_restored, outcomes }
    }

    /// Returns a producer task in `scope` whose output was lost, and a consumer task whose `for_each` or `if` reads that output.
    /// If the producer were recorded as succeeded, the consumer would succeed without those items, or be skipped.
    pub fn find_lost_item_source(
        &self,
        launch: &LaunchName,
        scope: &ResolveScope,
    ) -> Option<(TaskName, TaskName)> {
        let run = self.runs.find_run_by_launch(launch).filter(|run| !run.is_restored)?;
        let lost_tasks: BTreeSet<_> =
            self.list_resolvable_keys(run, scope).iter().map(|key| key.task).collect();
        run.pipeline.tasks.iter().find_map(|consumer| {
            let item_source = match consumer.for_each {
                Some(ItemSource::Output { task, .. }) => Some(task),
                _ => None,
            };
            let mut sources =
                consumer.iter_condition_outputs().map(|(task, _)| task).chain(item_source);
            let producer = sources.find(|task| lost_tasks.contains(task))?;
            Some((run.get_task(producer).name.clone(), consumer.name.clone()))
        })
    }

    fn list_resolvable_keys(&self, run: &OpenRun, scope: &ResolveScope) -> Vec<AttemptKey> {
        let is_in_scope = |&key: &AttemptKey| {
            scope.task.as_ref().is_none_or(|task| *task == run.get_task(key.task).name)
                && scope.item.as_ref().is_none_or(|selector| {
                    run.get_item_name(key).is_some_and(|item| matches_item(selector, &item))
                })
        };
        self.attempts
            .list_unresolved_keys(run.id, &self.worker_capacities)
            .filter(is_in_scope)
            .collect()
    }

    pub fn resolve_run(
        &mut self,
        launch: &LaunchName,
        scope: &ResolveScope,
        verdict: OperatorVerdict,
        actor: &str,
    ) -> Result<(), EngineError> {
        let run = self.find_open_run(launch)?;
        let keys = self.list_resolvable_keys(run, scope);
        if run.is_restored && *scope != ResolveScope::default() {
            return Err(EngineError::RestoredRunScope(launch.clone()));
        } else if keys.is_empty() && !run.is_restored {
            return Err(EngineError::NoUnknownAttempt(launch.clone(), run.get_state()));
        }

        let mut run = self
            .runs
            .remove_run(run.id)
            .expect("the run returned by find_open_run must be in the run store");
        let reason = Reason::Resolved { actor: actor.into(), verdict };
        match (std::mem::take(&mut run.is_restored), verdict) {
            (true, OperatorVerdict::Succeeded) => {
                self.abandon_run(run, TaskState::Succeeded, &reason)
            }
            (true, OperatorVerdict::Failed) => self.abandon_run(run, TaskState::Failed, &reason),
            _ => {
                keys.into_iter()
                    .for_each(|key| self.apply_resolution(&mut run, key, verdict, &reason));
                self.recheck_dependencies(&mut run);
                // A restore can interrupt a large rerun before it has started this run.
                self.start_graph(&mut run);
                self.update_run_state(run);
            }
        }
        self.run_deferred_actions();
        Ok(())
    }

    fn apply_resolution(
        &mut self,
        run: &mut OpenRun,
        key: AttemptKey,
        verdict: OperatorVerdict,
        reason: &Reason,
    ) {
        let Some(attempt) = self.attempts.remove_attempt(key) else { return };
        self.record_lease_end(&attempt, None);
        // A sibling or superseded attempt needs a verdict only after a restore or as an unadoptable orphan.
        let has_sibling_attempt = self.attempts.find_sibling_attempt(key).is_some();
        match verdict {
            // The item's other attempt has succeeded.
            _ if attempt.is_superseded => self.end_superseded_attempt(run, attempt, None),
            OperatorVerdict::Succeeded => self.end_attempt_as_done(run, attempt, reason, None),
            // The sibling attempt determines the item's outcome.
            _ if has_sibling_attempt => self.end_unreported_attempt(run, attempt, reason),
            OperatorVerdict::Rerun if run.get_cancel_reason(key.task).is_none() => {
                self.enqueue_replacement_attempt(run, attempt, reason)
            }
            OperatorVerdict::Rerun => self.end_unreported_attempt(run, attempt, reason),
            OperatorVerdict::Failed => {
                self.end_unreported_attempt(run, attempt, reason);
                self.end_item(run, key, Err(reason.clone()));
            }
        }
    }
}
