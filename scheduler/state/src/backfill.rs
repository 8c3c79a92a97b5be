//! Launches runs for a job's past scheduled times, in order and with bounded parallelism.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use imbl::Vector;
use minicbor::{Decode, Encode};
use stagger_engine::{PriorityClass, RunArguments, RunLaunchSpec, RunMemoryClass, RunMemoryUsage};
use stagger_model::{
    BackfillRow, BackfillState, DataInterval, HistoryEvent, JobName, LaunchCause, LaunchName,
    LaunchSuffix, OverlapPolicy, RunParameters, RunRow, RunState, RunWindow, Team, Timestamp,
    format, format_params,
};

use super::reprocess::BackfillScope;
use super::{CommandError, ReplicatedState};

/// The default number of concurrent backfill runs for a job with `overlap: allow` or a higher `max_active_runs`.
const DEFAULT_PARALLELISM: u32 = 4;
/// Each log entry visits every backfill that has pending times. A team may have as many as remain available.
pub(super) const MAX_ACTIVE_BACKFILLS: usize = 1_000;
/// Bounds the memory of pending times, which is shared in the same way. One team's share fits 2,000,000 times without `after`.
pub(super) const MAX_PENDING_BYTES: usize = 256 * 1024 * 1024;
/// The estimated size of a pending time, and of each of its upstream dependencies.
const PENDING_TIME_BYTES: usize = 64;
/// Backfills launch only while the outbox is shorter than this, so that a current launch is published promptly.
pub(super) const MAX_BACKFILL_OUTBOX_LENGTH: usize = 4_096;
/// Once backfills have opened this many tasks, they continue in the next log entry, so that due launches are not delayed.
const MAX_TASKS_PER_ENTRY: usize = 5_000;
/// Finished backfills are retained for clients that poll them.
const MAX_RETAINED_BACKFILLS: usize = 2 * MAX_ACTIVE_BACKFILLS;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct BackfillSpec {
    #[n(0)]
    pub job: JobName,
    #[n(1)]
    pub times: Vec<(Timestamp, RunWindow)>,
    #[n(2)]
    pub parallelism: Option<u32>,
    #[n(3)]
    pub params: RunParameters,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Backfill {
    #[n(0)]
    pub job: JobName,
    #[n(1)]
    pub total_count: u32,
    #[n(2)]
    pub open_count: u32,
    #[n(3)]
    pub succeeded_count: u32,
    #[n(4)]
    pub failed_count: u32,
    #[n(5)]
    pub cancelled_count: u32,
    #[n(6)]
    pub parallelism: u32,
    #[n(7)]
    pub(super) params: RunParameters,
    #[cbor(n(8), with = "format::foreign")]
    pub pending_times: Vector<(Timestamp, RunWindow)>,
    /// Whether the job was paused after the backfill started. A backfill that starts on a paused job is not held.
    #[cbor(n(9), default)]
    is_pausable: bool,
    /// `None` if version 0.1.0 started the backfill.
    #[n(10)]
    origin: Option<BackfillOrigin>,
    #[cbor(n(11), with = "format::foreign")]
    cancelled_by: Option<Arc<str>>,
    /// Set when the backfill's row is written to history.
    #[n(12)]
    finished_at: Option<Timestamp>,
    #[cbor(n(13), default)]
    scope: BackfillScope,
}

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
struct BackfillOrigin {
    #[n(0)]
    at: Timestamp,
    #[cbor(n(1), with = "format::foreign")]
    actor: Arc<str>,
    #[n(2)]
    first_time: (Timestamp, DataInterval),
    #[n(3)]
    last_time: (Timestamp, DataInterval),
}

/// The times of one backfill all have the dependencies of one job definition, so `first_time` represents them.
fn estimate_pending_bytes(time_count: usize, first_time: Option<&(Timestamp, RunWindow)>) -> usize {
    first_time
        .map_or(0, |(_, window)| time_count * PENDING_TIME_BYTES * (1 + window.upstream.len()))
}

impl Backfill {
    pub fn is_finished(&self) -> bool {
        self.open_count == 0 && self.pending_times.is_empty()
    }
}

impl ReplicatedState {
    /// Returns `None` if the backfill `number` does not exist, or is only in history.
    pub fn get_backfill_row(&self, number: u64) -> Option<BackfillRow> {
        let backfill = self.backfills.get(&number)?;
        let origin = backfill.origin.as_ref();
        // Version 0.1.0 planned no interval for a job without tasks.
        let get_date = |interval: DataInterval| {
            (interval != DataInterval::default()).then(|| interval.get_start_date())
        };
        let unknown_count = self.engine.count_unknown_backfill_runs(&backfill.job, number);
        Some(BackfillRow {
            number,
            job: backfill.job.clone(),
            state: self.get_backfill_state(backfill, unknown_count),
            first_date: origin.and_then(|origin| get_date(origin.first_time.1)),
            last_date: origin.and_then(|origin| get_date(origin.last_time.1)),
            first_scheduled_at: origin.map(|origin| origin.first_time.0),
            last_scheduled_at: origin.map(|origin| origin.last_time.0),
            params: format_params(&backfill.params),
            tasks: backfill.scope.format_tasks(),
            upstream_backfill: backfill.scope.upstream_backfill,
            parallelism: backfill.parallelism,
            started_by: origin.map(|origin| origin.actor.clone()),
            cancelled_by: backfill.cancelled_by.clone(),
            started_at: origin.map(|origin| origin.at),
            finished_at: backfill.finished_at,
            total_count: backfill.total_count,
            pending_count: backfill.pending_times.len() as u32,
            open_count: backfill.open_count,
            unknown_count,
            succeeded_count: backfill.succeeded_count,
            failed_count: backfill.failed_count,
            cancelled_count: backfill.cancelled_count,
        })
    }

    fn get_backfill_state(&self, backfill: &Backfill, unknown_count: u32) -> BackfillState {
        let is_cancelled = backfill.cancelled_by.is_some();
        if backfill.is_finished() {
            match (backfill.failed_count, backfill.cancelled_count) {
                (0, 0) => BackfillState::Succeeded,
                (0, _) => BackfillState::Cancelled,
                _ if is_cancelled => BackfillState::Cancelled,
                _ => BackfillState::Failed,
            }
        } else if backfill.pending_times.is_empty() && backfill.open_count == unknown_count {
            BackfillState::Unknown
        } else if is_cancelled {
            BackfillState::Cancelling
        } else if self.is_backfill_paused(backfill) {
            BackfillState::Paused
        } else {
            BackfillState::Running
        }
    }

    /// Lists the backfills that have no row in history.
    pub(super) fn list_open_backfill_rows(&self) -> impl Iterator<Item = BackfillRow> {
        let backfills =
            self.backfills.iter().filter(|(_, backfill)| backfill.finished_at.is_none());
        backfills.filter_map(|(&number, _)| self.get_backfill_row(number))
    }

    /// Writes the row of the backfill `number` to history, once, if the backfill has finished.
    fn finalize_backfill(&mut self, number: u64, events: &mut Vec<HistoryEvent>) {
        if let Some(backfill) = self.backfills.get_mut(&number)
            && backfill.is_finished()
            && backfill.finished_at.is_none()
        {
            backfill.finished_at = Some(self.engine.get_entry_time().wall);
            let row = self.get_backfill_row(number);
            events.extend(row.map(|row| HistoryEvent::Backfill(row.into())));
        }
    }

    /// Lists the backfills that have pending times, with their numbers.
    pub fn list_pending_backfills(&self) -> impl Iterator<Item = (u64, &Backfill)> {
        self.unlaunched_backfills
            .iter()
            .filter_map(|&number| Some((number, self.backfills.get(&number)?)))
    }

    /// Returns whether a pause of its job keeps `backfill` from launching its pending times.
    pub fn is_backfill_paused(&self, backfill: &Backfill) -> bool {
        backfill.is_pausable
            && !backfill.pending_times.is_empty()
            && self.timetable.get_job(&backfill.job).is_some_and(|job| job.is_paused())
    }

    /// Holds the backfills of `jobs` for as long as their job is paused.
    pub(super) fn pause_backfills<'a>(&mut self, jobs: impl IntoIterator<Item = &'a JobName>) {
        let mut numbers_by_job = BTreeMap::<_, Vec<_>>::new();
        for (number, backfill) in
            self.list_pending_backfills().filter(|_| !self.engine.is_format_1_replay)
        {
            numbers_by_job.entry(backfill.job.clone()).or_default().push(number);
        }
        for number in jobs.into_iter().filter_map(|job| numbers_by_job.get(job)).flatten() {
            self.backfills[number].is_pausable = true;
        }
    }

    /// Makes the runs of `job` that have `previous` or `previous_task` wait for its open runs and its pending times.
    pub(super) fn register_earlier_runs(&mut self, job: &JobName) {
        let definition = self.timetable.get_job(job);
        let Some(pipeline) = definition.and_then(|job| job.spec.pipeline.as_ref()) else { return };
        self.engine.register_open_runs(job, pipeline);
        let backfills =
            self.unlaunched_backfills.iter().filter_map(|number| self.backfills.get(number));
        let backfills = backfills.filter(|backfill| backfill.job == *job);
        let times = backfills.flat_map(|backfill| &backfill.pending_times);
        self.engine.register_backfill_launches(job, pipeline, times);
    }

    /// Replaces the window of `time` in the backfill `number`, unless that time has launched.
    pub(super) fn set_backfill_window(&mut self, number: u64, time: Timestamp, window: RunWindow) {
        if let Some(Backfill { pending_times, .. }) = self.backfills.get_mut(&number)
            && let Ok(index) = pending_times.binary_search_by_key(&time, |&(time, _)| time)
        {
            pending_times.set(index, (time, window));
        }
    }

    /// Lists the scheduled times of `job` that are pending in a backfill.
    fn list_pending_scheduled_times(&self, job: &JobName) -> impl Iterator<Item = Timestamp> {
        let backfills =
            self.list_pending_backfills().filter(move |(_, backfill)| backfill.job == *job);
        backfills.flat_map(|(_, backfill)| backfill.pending_times.iter().map(|&(time, _)| time))
    }

    /// Lists the scheduled times of `job` that are pending in a backfill or have an open run.
    pub fn list_active_scheduled_times(&self, job: &JobName) -> BTreeSet<Timestamp> {
        let open_launches =
            self.engine.list_open_launches(job).filter(|launch| launch.is_scheduled_or_backfill());
        open_launches
            .map(|launch| launch.scheduled_at)
            .chain(self.list_pending_scheduled_times(job))
            .collect()
    }

    /// Returns whether, after a new backfill, `team` would use no more of each limit than remains available to other teams.
    fn has_backfill_capacity(&self, team: &Team, new_bytes: usize) -> bool {
        if self.engine.is_format_1_replay {
            return self.unlaunched_backfills.len() < MAX_ACTIVE_BACKFILLS;
        }
        let has_capacity = |limit: usize, new_amount: usize, get_amount: fn(&Backfill) -> usize| {
            let (mut team_amount, mut total_amount) = (new_amount, new_amount);
            for (_, backfill) in self.list_pending_backfills() {
                total_amount += get_amount(backfill);
                if backfill.job.is_in_team(Some(team)) {
                    team_amount += get_amount(backfill);
                }
            }
            team_amount + total_amount <= limit
        };
        has_capacity(MAX_ACTIVE_BACKFILLS, 1, |_| 1)
            && has_capacity(MAX_PENDING_BYTES, new_bytes, |backfill| {
                let Backfill { pending_times, scope, .. } = backfill;
                estimate_pending_bytes(pending_times.len(), pending_times.front())
                    + scope.selection_bytes
            })
    }

    /// Removes the oldest finished backfill of the team that has the most.
    fn evict_finished_backfill(&mut self, events: &mut Vec<HistoryEvent>) {
        let mut counts_by_team = BTreeMap::new();
        // A backfill in `unlaunched_backfills` may have been cancelled in this entry, and has no row in history yet.
        for (&number, backfill) in self.backfills.iter().filter(|(number, backfill)| {
            backfill.is_finished() && !self.unlaunched_backfills.contains(*number)
        }) {
            let (count, _oldest_number) =
                counts_by_team.entry(backfill.job.get_team()).or_insert((0, number));
            *count += 1;
        }
        if let Some((_, oldest_number)) = counts_by_team.into_values().max() {
            // A backfill that finished under version 0.1.0 has no row in history yet.
            let row = self.get_backfill_row(oldest_number).filter(|row| row.finished_at.is_none());
            events.extend(row.map(|row| HistoryEvent::Backfill(row.into())));
            self.backfills.remove(&oldest_number);
        }
    }

    pub(super) fn start_backfill(
        &mut self,
        at: Timestamp,
        actor: &Arc<str>,
        BackfillSpec { job, times, parallelism, mut params }: BackfillSpec,
        scope: BackfillScope,
        events: &mut Vec<HistoryEvent>,
    ) -> Result<u64, CommandError> {
        let spec = self.get_spec_with_params(&job, &mut params)?;
        // Reject a backfill that could not open one run even in an idle cluster.
        if let Some(pipeline) = spec.pipeline.as_ref().filter(|_| !self.engine.is_format_1_replay) {
            let (team, arguments) =
                (Team::from_job(&job), RunArguments { params: params.clone(), message: None });
            let (usage, class) = (RunMemoryUsage::default(), RunMemoryClass::Repeated);
            let fits = usage.has_run_capacity(&team, pipeline, &arguments, class);
            fits.ok_or(CommandError::RunMemoryLimit(team))?;
        }
        let pending_bytes =
            estimate_pending_bytes(times.len(), times.first()) + scope.selection_bytes;
        if !self.has_backfill_capacity(&Team::from_job(&job), pending_bytes) {
            return Err(CommandError::TooManyBackfills);
        }
        let parallelism = parallelism.unwrap_or(match spec.get_max_active_runs() {
            Some(limit) => limit.min(DEFAULT_PARALLELISM),
            None if spec.overlap == OverlapPolicy::Allow => DEFAULT_PARALLELISM,
            None => 1,
        });
        if let Some(pipeline) = &spec.pipeline {
            self.engine.register_backfill_launches(&job, pipeline, &times);
        }
        if scope.withholds_successes {
            self.engine.withhold_successes(&job, &times);
        }
        let origin = times.first().zip(times.last()).map(|(first, last)| BackfillOrigin {
            at,
            actor: actor.clone(),
            first_time: (first.0, first.1.interval),
            last_time: (last.0, last.1.interval),
        });
        let (total_count, pending_times) = (times.len() as u32, times.into());
        self.last_suffix_number += 1;
        self.backfills.insert(
            self.last_suffix_number,
            Backfill {
                job,
                total_count,
                open_count: 0,
                succeeded_count: 0,
                failed_count: 0,
                cancelled_count: 0,
                parallelism,
                params,
                pending_times,
                // The request did not name a downstream job, so it does not override that job's pause.
                is_pausable: scope.upstream_backfill.is_some(),
                scope,
                origin,
                cancelled_by: None,
                finished_at: None,
            },
        );
        self.unlaunched_backfills.insert(self.last_suffix_number);
        if self.backfills.len() > MAX_RETAINED_BACKFILLS {
            self.evict_finished_backfill(events);
        }
        Ok(self.last_suffix_number)
    }

    /// Cancels the pending times of every backfill whose job matches `predicate`.
    pub(super) fn cancel_pending_backfill_launches(
        &mut self,
        predicate: impl Fn(&JobName) -> bool,
    ) {
        let backfills =
            self.list_pending_backfills().filter(|(_, backfill)| predicate(&backfill.job));
        for number in Vec::from_iter(backfills.map(|(number, _)| number)) {
            self.cancel_pending_times(number);
        }
    }

    fn cancel_pending_times(&mut self, number: u64) {
        if let Some(backfill) = self.backfills.get_mut(&number) {
            let dropped_times = std::mem::take(&mut backfill.pending_times);
            backfill.cancelled_count += dropped_times.len() as u32;
            if backfill.scope.withholds_successes {
                self.engine.restore_successes(&backfill.job, dropped_times.iter());
            }
            self.engine.unregister_backfill_launches(&backfill.job, dropped_times.into_iter());
        }
    }

    /// Cancels the pending times of the backfill `number`, and its open runs unless `keeps_open_runs` is true. Returns its job.
    pub(super) fn cancel_backfill(
        &mut self,
        number: u64,
        actor: &Arc<str>,
        keeps_open_runs: bool,
    ) -> Result<JobName, CommandError> {
        let backfill = self.backfills.get_mut(&number).filter(|backfill| !backfill.is_finished());
        let backfill = backfill.ok_or(CommandError::BackfillFinished(number))?;
        backfill.cancelled_by.get_or_insert_with(|| actor.clone());
        let job = backfill.job.clone();
        self.cancel_downstream_backfills(number, actor, keeps_open_runs);
        self.cancel_pending_times(number);
        if !keeps_open_runs {
            self.engine.cancel_backfill_runs(&job, number, actor);
        }
        Ok(job)
    }

    /// Cancels the backfills that were started with the backfill `number`, which would otherwise repeat work on the old results.
    fn cancel_downstream_backfills(
        &mut self,
        number: u64,
        actor: &Arc<str>,
        keeps_open_runs: bool,
    ) {
        let backfills = (self.backfills.range(number + 1..))
            .take_while(|(_, backfill)| backfill.scope.upstream_backfill == Some(number));
        // In reverse dependency order, so that a restored success releases no run that is then cancelled.
        for number in Vec::from_iter(backfills.map(|(&number, _)| number)).into_iter().rev() {
            // The only error is that the backfill has finished.
            self.cancel_backfill(number, actor, keeps_open_runs).ok();
        }
    }

    /// Cancels the pending times and the open runs of every backfill of `job`.
    pub(super) fn cancel_job_backfills(&mut self, job: &JobName, actor: &Arc<str>) {
        let backfills = self.backfills.iter();
        let backfills =
            backfills.filter(|(_, backfill)| backfill.job == *job && !backfill.is_finished());
        for number in Vec::from_iter(backfills.map(|(&number, _)| number)) {
            self.backfills[&number].cancelled_by.get_or_insert_with(|| actor.clone());
            self.cancel_downstream_backfills(number, actor, false);
        }
        self.cancel_pending_backfill_launches(|backfill_job| backfill_job == job);
        self.engine.cancel_backfills(job, actor);
    }

    pub(super) fn record_backfill_run(&mut self, run: &RunRow, events: &mut Vec<HistoryEvent>) {
        let Some(number) = run.launch.get_backfill_number().filter(|_| run.try_number == 1) else {
            return;
        };
        let Some(backfill) = self.backfills.get_mut(&number) else { return };
        backfill.open_count = backfill.open_count.saturating_sub(1);
        match run.state {
            RunState::Succeeded => backfill.succeeded_count += 1,
            RunState::Cancelled => backfill.cancelled_count += 1,
            _ => backfill.failed_count += 1,
        }
        self.finalize_backfill(number, events);
    }

    /// An `unknown` run waits for an operator, so it does not count towards the parallelism.
    fn can_launch_backfill_run(&self, number: u64) -> bool {
        let Some(backfill) = self.backfills.get(&number) else { return false };
        if self.engine.is_format_1_replay {
            return backfill.open_count < backfill.parallelism;
        }
        let unknown_count = self.engine.count_unknown_backfill_runs(&backfill.job, number);
        let has_memory = || {
            let class = match backfill.open_count > unknown_count {
                true => RunMemoryClass::ParallelBackfill,
                false => RunMemoryClass::Repeated,
            };
            let arguments = RunArguments { params: backfill.params.clone(), message: None };
            let job = self.timetable.get_job(&backfill.job);
            job.is_some_and(|job| self.has_run_memory((&job.name, &job.spec), &arguments, class))
        };
        backfill.open_count < backfill.parallelism + unknown_count
            && self.outbox.len() < MAX_BACKFILL_OUTBOX_LENGTH
            && !self.has_pending_team_edits(&backfill.job)
            && !self.is_backfill_paused(backfill)
            && has_memory()
    }

    /// Launches one run of each team in turn. `task_count` is the number of tasks that backfills have opened in the current entry.
    pub(super) fn launch_pending_backfills(
        &mut self,
        task_count: &mut usize,
        events: &mut Vec<HistoryEvent>,
    ) {
        let mut team_queues = self.group_launchable_backfills();
        while let Some(mut numbers) = team_queues.pop_front() {
            if *task_count >= MAX_TASKS_PER_ENTRY && !self.engine.is_format_1_replay {
                self.engine.request_next_entry();
                break;
            }
            while let Some(&number) = numbers.front() {
                if let Some(run_task_count) = self.launch_backfill_run(number) {
                    *task_count += run_task_count;
                    team_queues.push_back(numbers);
                    break;
                }
                numbers.pop_front();
            }
        }
        for number in self.unlaunched_backfills.clone() {
            if self.backfills.get(&number).is_none_or(|backfill| backfill.pending_times.is_empty())
            {
                self.unlaunched_backfills.remove(&number);
                if let Some(backfill) = self.backfills.get_mut(&number) {
                    backfill.scope.release_initial_states();
                }
                self.finalize_backfill(number, events);
            }
        }
    }

    /// Returns each team's backfills that can launch a run, in ascending order. Format 1 did not distinguish teams.
    fn group_launchable_backfills(&self) -> VecDeque<VecDeque<u64>> {
        let mut numbers_by_team = BTreeMap::<_, VecDeque<_>>::new();
        for (number, backfill) in self.list_pending_backfills() {
            if self.can_launch_backfill_run(number) {
                let team = (!self.engine.is_format_1_replay).then(|| backfill.job.get_team());
                numbers_by_team.entry(team).or_default().push_back(number);
            }
        }
        let mut team_queues = VecDeque::from_iter(numbers_by_team.into_values());
        // One run can reach an entry's limit, so the first team varies with the entry's time.
        let entry_micros = self.engine.get_entry_time().wall.as_micros().unsigned_abs() as usize;
        team_queues.rotate_left(entry_micros.checked_rem(team_queues.len()).unwrap_or(0));
        team_queues
    }

    /// Launches the next pending time of the backfill `number` if its limits allow, and returns the run's task count.
    fn launch_backfill_run(&mut self, number: u64) -> Option<usize> {
        if !self.outbox.has_capacity() || !self.can_launch_backfill_run(number) {
            return None;
        }
        let backfill = self.backfills.get_mut(&number)?;
        let spec = self.timetable.get_job(&backfill.job)?.spec.clone();
        let time = backfill.pending_times.pop_front()?;
        if backfill.scope.withholds_successes {
            self.engine.stop_withholding_success(&backfill.job, &time);
        }
        let (scheduled_at, window) = time;
        match spec.pipeline {
            Some(_) => backfill.open_count += 1,
            None => backfill.succeeded_count += 1,
        }
        let launch = LaunchName {
            job: backfill.job.clone(),
            scheduled_at,
            suffix: Some(LaunchSuffix { number, cause: LaunchCause::Backfill }),
        };
        let new_run = RunLaunchSpec {
            launch,
            priority_class: PriorityClass::Backfill,
            window,
            arguments: RunArguments { params: backfill.params.clone(), message: None },
            is_parallel: backfill.parallelism > 1,
            due_at: None,
        };
        match backfill.scope.selection.clone() {
            Some(selection) => self.commit_partial_launch(new_run, &spec, &selection),
            None => self.commit_immediate_launch(new_run, LaunchCause::Backfill, &spec),
        }
        Some(spec.pipeline.as_ref().map_or(0, |pipeline| pipeline.tasks.len()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_row_at_eviction_only_if_history_has_none() {
        let (mut state, mut events) = (ReplicatedState::default(), Vec::new());
        for (number, finished_at) in [(1, None), (2, Some(Timestamp::default()))] {
            let backfill = Backfill {
                job: "job".parse().unwrap(),
                total_count: 1,
                open_count: 0,
                succeeded_count: 1,
                failed_count: 0,
                cancelled_count: 0,
                parallelism: 1,
                params: RunParameters::default(),
                pending_times: Vector::new(),
                is_pausable: false,
                origin: None,
                scope: BackfillScope::default(),
                cancelled_by: None,
                finished_at,
            };
            state.backfills.insert(number, backfill);
        }
        let expected_row = state.get_backfill_row(1).unwrap();
        state.evict_finished_backfill(&mut events);
        state.evict_finished_backfill(&mut events);
        assert!(state.backfills.is_empty());
        assert!(
            matches!(&events[..], [HistoryEvent::Backfill(row)] if **row == expected_row),
            "{events:?}"
        );
    }
}
