//! Stores the open runs and maintains their secondary indexes.

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::encode::Write;
use minicbor::{Decode, Decoder, Encode, Encoder};
use stagger_model::format::foreign::encode_items;
use stagger_model::format::{DecodeResult, EncodeResult, SharingContext};
use stagger_model::work::RunId;
use stagger_model::{
    JobName, JobSpec, LaunchName, OverlapPolicy, Reason, RunState, Team, Timestamp,
};

use super::memory::RunMemoryUsage;
use super::run::{OpenRun, RunAdmissionState};
use crate::indexing::{adjust_count, set_membership};
use crate::pools::PriorityClass;

const MIN_RUN_ID: RunId = RunId(0);
const MAX_RUN_ID: RunId = RunId(u64::MAX);

/// The admission order of a job's runs: backfills last, and otherwise by ascending scheduled time.
type RunSortKey = (bool, Timestamp, RunId);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RunStore {
    by_id: OrdMap<RunId, Arc<OpenRun>>,
    by_launch: OrdMap<LaunchName, RunId>,
    by_admission: OrdSet<(JobName, RunAdmissionState, RunSortKey)>,
    backlog: OrdSet<(JobName, RunId)>,
    backlog_sizes: OrdMap<JobName, u32>,
    /// The runs that wait for an upstream job, keyed by that job and the awaited scheduled time.
    waiters: OrdSet<(JobName, Timestamp, RunId)>,
    /// The runs that wait for `after: previous`.
    successors: OrdSet<LaunchName>,
    unknown_runs: OrdSet<RunId>,
    /// The monotonic time of each run's next timeout.
    timeouts: OrdSet<(Duration, RunId)>,
    counts_by_state: [usize; RunState::ALL.len()],
    /// [`Self::insert_run`] and [`Self::remove_run`] do not change it, because an estimate visits every task.
    memory_usage: RunMemoryUsage,
}

impl RunStore {
    pub fn insert_run(&mut self, run: OpenRun) {
        self.update_indexes(&run, true);
        self.by_id.insert(run.id, Arc::new(run));
    }

    pub fn remove_run(&mut self, id: RunId) -> Option<OpenRun> {
        let run = Arc::unwrap_or_clone(self.by_id.remove(&id)?);
        self.update_indexes(&run, false);
        Some(run)
    }

    fn update_indexes(&mut self, run: &OpenRun, is_present: bool) {
        let job = &run.launch.job;
        if is_present {
            self.by_launch.insert(run.launch.clone(), run.id);
        } else {
            self.by_launch.remove(&run.launch);
        }
        let sort_key =
            (run.priority_class == PriorityClass::Backfill, run.launch.scheduled_at, run.id);
        set_membership(&mut self.by_admission, (job.clone(), run.admission, sort_key), is_present);
        if run.is_in_backlog() {
            set_membership(&mut self.backlog, (job.clone(), run.id), is_present);
            adjust_count(&mut self.backlog_sizes, job, 1, is_present);
        }
        for (upstream_job, time) in &run.awaited_upstreams {
            set_membership(&mut self.waiters, (upstream_job.clone(), *time, run.id), is_present);
        }
        if run.awaits_previous && !run.is_restored {
            set_membership(&mut self.successors, run.launch.clone(), is_present);
        }
        if run.get_state() == RunState::Unknown {
            set_membership(&mut self.unknown_runs, run.id, is_present);
        }
        if let Some(expires_at) = run.get_next_timeout() {
            set_membership(&mut self.timeouts, (expires_at, run.id), is_present);
        }
        let count = &mut self.counts_by_state[run.get_state() as usize];
        *count = count.saturating_add_signed(if is_present { 1 } else { -1 });
    }

    pub fn reserve_memory(&mut self, run: &mut OpenRun) {
        self.memory_usage.reserve_run(run);
    }

    pub fn release_memory(&mut self, team: &Team, run: &OpenRun) {
        self.memory_usage.release_run(team, run);
    }

    pub fn get_memory_usage_mut(&mut self) -> &mut RunMemoryUsage {
        &mut self.memory_usage
    }

    pub fn get_memory_usage(&self) -> &RunMemoryUsage {
        &self.memory_usage
    }

    /// Sets the `cancel_reason` of run `id` unless it has one. No index depends on that field.
    pub fn set_cancel_reason(&mut self, id: RunId, reason: &Reason) -> Option<&OpenRun> {
        let run = Arc::make_mut(self.by_id.get_mut(&id)?);
        run.cancel_reason.get_or_insert_with(|| reason.clone());
        Some(run)
    }

    pub fn get_run(&self, id: RunId) -> Option<&OpenRun> {
        self.by_id.get(&id).map(AsRef::as_ref)
    }

    pub fn find_run_by_launch(&self, launch: &LaunchName) -> Option<&OpenRun> {
        self.get_run(*self.by_launch.get(launch)?)
    }

    pub fn list_runs(&self) -> impl Iterator<Item = &OpenRun> {
        self.by_id.values().map(AsRef::as_ref)
    }

    pub fn list_unknown_runs(&self) -> impl Iterator<Item = &OpenRun> {
        self.unknown_runs.iter().filter_map(|&id| self.get_run(id))
    }

    pub fn get_next_timeout(&self) -> Option<(Duration, RunId)> {
        self.timeouts.get_min().copied()
    }

    pub fn count_runs_by_state(&self, state: RunState) -> usize {
        self.counts_by_state[state as usize]
    }

    /// Lists the runs of `job` scheduled at or after `time`, by ascending scheduled time.
    pub fn list_runs_since<'a>(
        &'a self,
        job: &'a JobName,
        time: Timestamp,
    ) -> impl Iterator<Item = &'a OpenRun> {
        let launches = self.by_launch.range(LaunchName::from_schedule(job.clone(), time)..);
        launches
            .take_while(move |(launch, _)| launch.job == *job)
            .filter_map(|(_, &id)| self.get_run(id))
    }

    /// Lists the runs of `job` that are in the state `admission`, in admission order.
    pub fn list_runs_by_admission<'a>(
        &'a self,
        job: &JobName,
        admission: RunAdmissionState,
    ) -> impl Iterator<Item = &'a OpenRun> + use<'a> {
        let create_key = |sort_key| (job.clone(), admission, sort_key);
        let keys = self.by_admission.range(
            create_key((false, Timestamp::MIN, MIN_RUN_ID))
                ..=create_key((true, Timestamp::MAX, MAX_RUN_ID)),
        );
        keys.filter_map(|&(_, _, (_, _, id))| self.get_run(id))
    }

    fn get_backlog_size(&self, job: &JobName) -> u32 {
        self.backlog_sizes.get(job).copied().unwrap_or(0)
    }

    /// Returns whether `overlap: skip` currently prevents a launch of `job`. `due_at` is the planned time of a scheduled launch.
    pub fn should_skip_for_overlap(
        &self,
        job: &JobName,
        spec: &JobSpec,
        due_at: Option<Timestamp>,
    ) -> bool {
        let list_conflicting_runs = |admission| {
            self.list_runs_by_admission(job, admission)
                .take_while(move |run| run.conflicts_with_launch(due_at))
        };
        spec.overlap == OverlapPolicy::Skip
            && list_conflicting_runs(RunAdmissionState::Active)
                .chain(list_conflicting_runs(RunAdmissionState::Blocked))
                .nth(spec.get_max_active_runs().unwrap_or(1).saturating_sub(1) as usize)
                .is_some()
    }

    /// Returns whether opening another run of `job` would evict the oldest run from its backlog.
    pub fn is_backlog_full(&self, job: &JobName, spec: &JobSpec) -> bool {
        // An admitted run that is about to start does not count towards `max_backlog`.
        let count_starting_runs = || {
            let active_runs = self.list_runs_by_admission(job, RunAdmissionState::Active);
            let admitted_runs = active_runs.take(spec.get_max_active_runs().unwrap_or(1) as usize);
            admitted_runs.filter(|run| run.is_in_backlog()).count() as u32
        };
        spec.overlap != OverlapPolicy::Replace
            && (self.get_backlog_size(job).checked_sub(spec.max_backlog))
                .is_some_and(|excess_count| excess_count >= count_starting_runs())
    }

    /// Returns the first of the active runs that prevent the admission of `waiting_run`. A parallel backfill run counts
    /// only towards `max_active_runs`.
    pub fn find_blocking_run(&self, waiting_run: &OpenRun) -> Option<&OpenRun> {
        let list_active_runs =
            || self.list_runs_by_admission(&waiting_run.launch.job, RunAdmissionState::Active);
        match waiting_run.pipeline.get_max_active_runs() {
            Some(limit) => list_active_runs()
                .nth(limit.saturating_sub(1) as usize)
                .and_then(|_| list_active_runs().next()),
            None => list_active_runs()
                .find(|run| run.is_exclusive || run.priority_class != PriorityClass::Backfill),
        }
    }

    /// Returns the first blocked run of `job`, unless active runs prevent its admission.
    pub fn find_admissible_run(&self, job: &JobName) -> Option<RunId> {
        let run = self.list_runs_by_admission(job, RunAdmissionState::Blocked).next()?;
        self.find_blocking_run(run).is_none().then_some(run.id)
    }

    pub fn find_oldest_backlog_run(&self, job: &JobName) -> Option<&OpenRun> {
        self.get_run(
            self.backlog.range((job.clone(), MIN_RUN_ID)..=(job.clone(), MAX_RUN_ID)).next()?.1,
        )
    }

    /// Lists the runs that wait for a scheduled time of `job` in the range `(start, end]`.
    pub fn list_runs_awaiting_upstream(
        &self,
        job: &JobName,
        start: Timestamp,
        end: Timestamp,
    ) -> Vec<RunId> {
        self.waiters
            .range((job.clone(), start, MAX_RUN_ID)..=(job.clone(), end, MAX_RUN_ID))
            .map(|&(.., id)| id)
            .collect()
    }

    /// Lists each waiting run with each upstream job and scheduled time that it waits for.
    pub fn list_upstream_waits(&self) -> impl Iterator<Item = (&JobName, Timestamp, RunId)> {
        self.waiters.iter().map(|(job, time, id)| (job, *time, *id))
    }

    pub fn list_successors(&self) -> impl Iterator<Item = &OpenRun> {
        self.successors.iter().filter_map(|launch| self.find_run_by_launch(launch))
    }

    /// Counts the entries of [`Self::list_upstream_waits`] and [`Self::list_successors`].
    pub fn count_dependency_waits(&self) -> usize {
        self.waiters.len() + self.successors.len()
    }

    pub fn find_first_successor(&self, job: &JobName) -> Option<&OpenRun> {
        let first_launch = self
            .successors
            .range(LaunchName::from_schedule(job.clone(), Timestamp::MIN)..)
            .next()?;
        self.find_run_by_launch(Some(first_launch).filter(|first_launch| first_launch.job == *job)?)
    }
}

impl<C: SharingContext> Encode<C> for RunStore {
    fn encode<W: Write>(&self, encoder: &mut Encoder<W>, context: &mut C) -> EncodeResult<W> {
        encode_items(self.by_id.values().map(Arc::as_ref), encoder, context)
    }
}

impl<C: SharingContext> Decode<'_, C> for RunStore {
    fn decode(decoder: &mut Decoder, context: &mut C) -> DecodeResult<Self> {
        let mut store = Self::default();
        for run in decoder.array_iter_with(context)? {
            let mut run = run?;
            store.reserve_memory(&mut run);
            store.insert_run(run);
        }
        Ok(store)
    }
}
