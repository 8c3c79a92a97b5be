//! Ends a task or an item with an operator's mark. If it has leased attempts, the mark takes effect when they have stopped, so
//! that no dependent task runs concurrently with them.

use stagger_model::work::AttemptKey;
use stagger_model::{
    AttemptRow, AttemptState, HistoryEvent, LaunchName, Mark, MarkState, Reason, RunState, TaskRow,
    format_item_name,
};

use super::Engine;
use crate::attempts::OpenAttempt;
use crate::runs::{ItemOutcome, ItemSelection, MarkTarget, OpenRun, TaskPhase, TaskStage};

impl Engine {
    /// The caller must then start the graph of `run`.
    pub(super) fn apply_mark(&mut self, run: &mut OpenRun, target: MarkTarget, mark: &Mark) {
        match target {
            MarkTarget::Items(selection) => self.mark_items(run, &selection, mark),
            MarkTarget::Tasks(tasks) => {
                for &task in &tasks {
                    if run.get_progress(task).get_stage() == TaskStage::Finished {
                        run.get_progress_mut(task).phase = TaskPhase::AwaitingNeeds;
                        self.upstream_outcomes.record_task_reopen(run, run.get_task(task));
                    }
                }
                run.recount_pending_tasks();
                for task in tasks {
                    let amendment = run.get_progress_mut(task).get_amendment_mut();
                    amendment.pending_marks.insert(None, mark.clone());
                    let attempts = self.attempts.list_attempts_by_task(run.id, task);
                    for key in Vec::from_iter(attempts.map(|attempt| attempt.key)) {
                        self.stop_marked_attempt(run, key, mark);
                    }
                    self.end_task_if_stopped(run, task);
                }
            }
        }
    }

    fn mark_items(&mut self, run: &mut OpenRun, selection: &ItemSelection, mark: &Mark) {
        let task = selection.task;
        run.get_progress_mut(task).discard_item_results(selection);
        for item in &selection.items {
            let key = AttemptKey { run: run.id, task, item: item.position, number: 0 };
            let progress = run.get_progress_mut(task);
            let mut numbers = match item.result {
                Some((_, numbers)) => numbers,
                None => progress.get_item_numbers(key.item),
            };
            if item.result.is_none() && progress.is_item_unattempted(key.item) {
                progress.omit_item(key.item);
            }
            let attempts = self.attempts.list_attempts_by_task(run.id, task);
            let keys = attempts.map(|attempt| attempt.key).filter(|other| other.item == key.item);
            for open_key in Vec::from_iter(keys) {
                let Some(attempt) = self.attempts.get_attempt(open_key) else { continue };
                numbers.last_attempt_number =
                    numbers.last_attempt_number.max(attempt.item_history.last_attempt_number);
                let successor_queue = attempt.enqueues_next_item.then(|| attempt.queue_key.clone());
                self.stop_marked_attempt(run, open_key, mark);
                if let Some(queue_key) = successor_queue
                    && let Some(successor) = run.create_first_attempt(task, queue_key, self.now)
                {
                    self.enqueue_attempt(run, successor);
                }
            }
            if self.attempts.find_sibling_attempt(key).is_some() {
                let amendment = run.get_progress_mut(task).get_amendment_mut();
                amendment.pending_marks.insert(Some(key.item), mark.clone());
            } else {
                let last_key = AttemptKey { number: numbers.last_attempt_number, ..key };
                let item = Some((numbers.index, item.value.clone()));
                self.record_item_mark(run, last_key, item, mark.clone());
            }
        }
        self.end_task_if_stopped(run, task);
    }

    /// Closes the attempt `key`, or asks its worker to stop it. A superseded attempt is never retried, checked or replaced.
    fn stop_marked_attempt(&mut self, run: &OpenRun, key: AttemptKey, mark: &Mark) {
        let Some(mut attempt) = self.attempts.remove_attempt(key) else { return };
        match attempt.get_lease() {
            Some(lease) => {
                self.workers_to_notify.push(lease.worker.clone());
                attempt.is_superseded = true;
                attempt.item_history.has_had_speculative_attempt = true;
                self.attempts.insert_attempt(attempt);
            }
            None => self.end_unreported_attempt(run, attempt, &mark.clone().into()),
        }
    }

    /// Closes `attempt`, which was stopped for `mark`. A report from before the stop is recorded unchanged.
    pub(super) fn end_marked_attempt(
        &mut self,
        run: &mut OpenRun,
        mut attempt: OpenAttempt,
        reported_row: Option<AttemptRow>,
        mark: &Mark,
    ) {
        let key = AttemptKey { number: attempt.item_history.last_attempt_number, ..attempt.key };
        match reported_row {
            Some(mut row) => {
                if row.state == AttemptState::Cancelled {
                    row.reason = Some(mark.to_string());
                }
                // The mark is the item's result, so history must not supply an output that the run does not have.
                (row.is_work_done, row.output) = (false, None);
                self.events.push(HistoryEvent::Attempt(row.into()));
                self.release_retry_permit(&mut attempt);
            }
            None => self.end_unreported_attempt(run, attempt, &mark.clone().into()),
        }
        let marks = &mut run.get_progress_mut(key.task).get_amendment_mut().pending_marks;
        if self.attempts.find_sibling_attempt(AttemptKey { number: 0, ..key }).is_none()
            && let Some(item_mark) = marks.remove(&Some(key.item))
        {
            let item = run.get_item_name(key).map(|item| (run.get_item_index(key), item));
            self.record_item_mark(run, key, item, item_mark);
        }
        let unblocked_tasks = self.end_task_if_stopped(run, key.task);
        self.start_tasks(run, unblocked_tasks);
    }

    /// Records `mark` as the attempt that follows `last_key`, and counts it as the result of `item`.
    fn record_item_mark(
        &mut self,
        run: &mut OpenRun,
        last_key: AttemptKey,
        item: Option<(u32, String)>,
        mark: Mark,
    ) {
        let key = AttemptKey { number: last_key.number.saturating_add(1), ..last_key };
        let attempt = OpenAttempt::new(key, run.create_queue_key(key.task), 0, self.now);
        let name = item.as_ref().map_or_default(|(_, value)| Box::from(format_item_name(value)));
        let row = AttemptRow {
            item,
            state: mark.state.into(),
            is_work_done: mark.state == MarkState::Succeeded,
            pool: None,
            pool_slots: None,
            finished_at: Some(self.now.wall),
            reason: Some(mark.to_string()),
            generation: run.get_progress(key.task).get_generation(),
            marked_by: Some(mark.actor.as_str().into()),
            ..run.build_attempt_row(&attempt, &self.pools)
        };
        self.events.push(HistoryEvent::Attempt(row.into()));

        let progress = run.get_progress_mut(key.task);
        let (state, reason) = (mark.state, Reason::from(mark));
        if progress.failed_count == 0 {
            progress.reason = Some(Reason::InItem(name, reason.clone().into()));
        }
        match state {
            MarkState::Succeeded => progress.succeeded_count += 1,
            MarkState::Skipped => progress.skipped_count += 1,
            MarkState::Failed if progress.phase == TaskPhase::Active => {
                drop(self.record_item_outcome(run, key, ItemOutcome::Failed(reason)))
            }
            MarkState::Failed => drop(run.end_item(key, ItemOutcome::Failed(reason))),
        }
    }

    /// Ends `task` if it has no attempt, and either a mark or a result for each item. Returns the tasks that this unblocks.
    fn end_task_if_stopped(&mut self, run: &mut OpenRun, task: u32) -> Vec<u32> {
        if self.attempts.list_attempts_by_task(run.id, task).next().is_some() {
            return Vec::new();
        }
        let amendment = run.get_progress_mut(task).get_amendment_mut();
        let outcome = match amendment.pending_marks.remove(&None) {
            Some(mark) => {
                amendment.marked_by = Some(mark.actor.clone());
                Some((mark.state.into(), Some(mark.into())))
            }
            None => Some(run.get_progress(task))
                .filter(|progress| progress.phase == TaskPhase::Active)
                .and_then(|progress| progress.compute_item_outcome(run.get_task(task))),
        };
        outcome.map_or_default(|outcome| self.end_task(run, task, outcome))
    }

    /// Returns the state and the tasks of `launch` as of when its marked attempts will have stopped. The engine must be a copy
    /// to which a mark of `launch` was the last command applied.
    pub fn predict_marked_run(mut self, launch: &LaunchName) -> (RunState, Vec<TaskRow>) {
        let keys = self.runs.find_run_by_launch(launch).map_or_default(|run| {
            let is_marked = |attempt: &OpenAttempt| run.find_pending_mark(attempt.key).is_some();
            self.attempts.list_matching_keys(run.id, is_marked)
        });
        for key in keys {
            self.update_attempt(key, |engine, run, attempt| {
                engine.end_superseded_attempt(run, attempt, None)
            });
        }
        if let Some(run) = self.runs.find_run_by_launch(launch) {
            return (run.get_state(), self.build_task_rows(run).collect());
        }
        let (mut state, mut tasks) = (RunState::Unknown, Vec::new());
        for event in self.events {
            match event {
                HistoryEvent::Run(row) if row.launch == *launch => state = row.state,
                HistoryEvent::Task(row) if row.launch == *launch => tasks.push(*row),
                _ => {}
            }
        }
        (state, tasks)
    }
}
