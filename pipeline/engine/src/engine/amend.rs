//! Applies a rerun or a mark to an open run, without affecting its other branches.

use std::collections::BTreeSet;
use std::sync::Arc;

use stagger_model::work::AttemptKey;
use stagger_model::{LaunchName, Mark, MarkState, Pipeline, Team};

use super::Engine;
use crate::attempts::OpenAttempt;
use crate::runs::{
    AmendedPipeline, ItemSelection, MarkSpec, OpenRun, OpenRunView, OpenTaskView, RunAmendment,
    TaskPhase, TaskStage,
};

impl Engine {
    /// Returns the definition of the open run `launch`.
    pub fn get_run_pipeline(&self, launch: &LaunchName) -> Option<&Arc<Pipeline>> {
        self.runs.find_run_by_launch(launch).map(|run| &run.pipeline)
    }

    pub fn describe_open_run(&self, launch: &LaunchName) -> Option<OpenRunView> {
        let run = self.runs.find_run_by_launch(launch)?;
        let tasks = (0..).zip(&run.tasks).map(|(task, progress)| {
            let list_items = |is_included: fn(&&OpenAttempt) -> bool| {
                let attempts = self.attempts.list_attempts_by_task(run.id, task);
                BTreeSet::from_iter(attempts.filter(is_included).map(|attempt| attempt.key.item))
            };
            OpenTaskView {
                stage: progress.get_stage(),
                is_stopping: (progress.amendment.as_ref())
                    .is_some_and(|amendment| amendment.pending_marks.contains_key(&None)),
                generation: progress.get_generation(),
                items: progress.items.clone(),
                outputs: progress.outputs.clone(),
                open_items: list_items(|_| true),
                leased_items: list_items(|attempt| attempt.get_lease().is_some()),
                next_item: progress.next_item,
                omitted_items: progress.previously_succeeded_items.clone(),
            }
        });
        Some(OpenRunView {
            try_number: run.try_number,
            pipeline: run.pipeline.clone(),
            is_amendable: run.is_amendable(),
            tasks: tasks.collect(),
        })
    }

    /// Returns whether the run of `amendment` is open, and still in the state from which `amendment` was planned.
    ///
    /// Only reruns and marks change a finished task or item, and the job's revision guards against those.
    pub fn is_amendment_current(&self, amendment: &RunAmendment) -> bool {
        let Some(run) = self.runs.find_run_by_launch(&amendment.launch) else { return false };
        let has_stage = |&(task, stage): &(u32, TaskStage)| {
            run.tasks.get(task as usize).is_some_and(|progress| progress.get_stage() == stage)
        };
        let has_planned_results = |ItemSelection { task, items, .. }: &ItemSelection| {
            let progress = run.get_progress(*task);
            progress.get_stage() != TaskStage::Active
                || items.iter().all(|item| {
                    let key =
                        AttemptKey { run: run.id, task: *task, item: item.position, number: 0 };
                    let is_unfinished = progress.is_item_unattempted(item.position)
                        || self.attempts.find_sibling_attempt(key).is_some();
                    is_unfinished == item.result.is_none()
                })
        };
        run.is_amendable()
            && amendment.expected_stages.iter().all(has_stage)
            && amendment.list_item_selections().all(has_planned_results)
    }

    /// Amends `run`, which is not in the store. `current` is the job's definition. The caller must then start the run's graph.
    pub(super) fn amend_run(
        &mut self,
        run: &mut OpenRun,
        amendment: RunAmendment,
        current: Option<&Arc<Pipeline>>,
        actor: &str,
    ) {
        let has_reruns = amendment.list_rerun_tasks().next().is_some();
        self.runs.release_memory(&Team::from_job(&run.launch.job), run);
        if let Some(current) = current.filter(|current| has_reruns && **current != run.pipeline) {
            let tasks = amendment.list_rerun_tasks();
            run.pipeline = AmendedPipeline::new(&run.pipeline, current, tasks).pipeline.into();
        }
        let RunAmendment { restarts, item_reruns, mark, .. } = amendment;
        for (task, retained) in restarts {
            run.get_progress_mut(task).restart_task(retained);
            self.upstream_outcomes.record_task_reopen(run, run.get_task(task));
        }
        run.recount_pending_tasks();
        for progress in run.tasks.iter_mut().filter(|progress| progress.pending_need_count > 0) {
            if let TaskPhase::AwaitingUpstream(_) = progress.phase {
                progress.phase = TaskPhase::AwaitingNeeds;
            }
        }
        self.runs.reserve_memory(run);
        if mark.as_ref().is_none_or(|mark| mark.state != MarkState::Failed) {
            run.failure_alert.enable_alert();
        }
        item_reruns.iter().for_each(|selection| self.rerun_items(run, selection));
        match mark {
            Some(mark) => {
                let MarkSpec { target, state, note, .. } = *mark;
                self.apply_mark(run, target, &Mark { state, actor: actor.into(), note });
            }
            None => run.restart_timeout(self.now),
        }
        self.recheck_dependencies(run);
    }

    /// Enqueues the next attempt of each of the finished items of `selection`, whose task is active.
    fn rerun_items(&mut self, run: &mut OpenRun, selection: &ItemSelection) {
        let task = selection.task;
        run.get_progress_mut(task).discard_item_results(selection);
        let queue_key = run.create_queue_key(task);
        for item in &selection.items {
            let Some((_, numbers)) = item.result else { continue };
            let number = numbers.last_attempt_number.saturating_add(1);
            let key = AttemptKey { run: run.id, task, item: item.position, number };
            let slots = run.get_task(task).slots;
            let mut attempt = OpenAttempt::new(key, queue_key.clone(), slots, self.now);
            attempt.item_history.generation = run.get_progress(task).get_generation();
            self.enqueue_attempt(run, attempt);
        }
    }
}
