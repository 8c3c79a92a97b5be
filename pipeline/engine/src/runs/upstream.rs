//! Implements `after`: records which scheduled times of each job have succeeded, and finds the times that a task waits for.

use std::time::Duration;

use imbl::{OrdMap, OrdSet};
use minicbor::{Decode, Encode};
use stagger_model::{
    JobName, LaunchName, Pipeline, RunDependency, RunState, RunWindow, ScheduledTimeRange,
    TaskName, TaskSpec, Timestamp, UpstreamDependency, format,
};

use super::previous_task::UnfinishedTasks;
use super::run::OpenRun;
use super::time_ranges::TimeRangeSet;

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub(crate) struct UpstreamOutcomes {
    /// The succeeded time ranges of whole runs (task `None`), and of each task in a job that has several tasks.
    #[cbor(n(0), with = "format::foreign")]
    succeeded: OrdMap<(JobName, Option<TaskName>), TimeRangeSet>,
    #[cbor(n(1), with = "format::foreign")]
    failed: OrdMap<JobName, TimeRangeSet>,
    /// For jobs with `after: previous`: the launched or backfill-pending times that have not succeeded.
    #[cbor(n(2), with = "format::foreign")]
    unfinished: OrdMap<JobName, TimeRangeSet>,
    /// For jobs with `after: previous`: the triggered launches that are open.
    #[cbor(n(3), with = "format::foreign")]
    unfinished_triggers: OrdSet<LaunchName>,
    /// The skipped time ranges of each task, and of the runs (task `None`) in which every task was skipped.
    #[cbor(n(4), default, with = "format::foreign")]
    skipped: OrdMap<(JobName, Option<TaskName>), TimeRangeSet>,
    #[cbor(n(5), default)]
    pub unfinished_tasks: UnfinishedTasks,
    /// The pending times of backfills that include downstream jobs. An earlier success of these times satisfies no `after`.
    #[cbor(n(9), default, with = "format::foreign")]
    withheld: OrdMap<JobName, TimeRangeSet>,
}

/// A dependency that a task waits for. The timestamp is at, or just before, the first scheduled time that has not succeeded.
pub(crate) enum UnmetDependency {
    Previous(Timestamp),
    PreviousTask(Timestamp),
    Job(UpstreamDependency, Timestamp),
}

/// Returns the range of scheduled times that `run` covers, or `None` for a triggered run, which covers none.
pub(super) fn get_covered_range(run: &OpenRun) -> Option<(Timestamp, Timestamp)> {
    run.launch
        .is_scheduled_or_backfill()
        .then(|| get_time_range(run.launch.scheduled_at, &run.window))
}

pub(crate) fn find_span(
    run: &OpenRun,
    upstream: &UpstreamDependency,
) -> Option<ScheduledTimeRange> {
    let spans = &run.window.upstream;
    let index = spans.binary_search_by(|(span_upstream, _)| span_upstream.cmp(upstream)).ok()?;
    Some(spans[index].1)
}

/// Returns the time up to which the scheduled times of its job precede `run`.
fn get_run_start(run: &OpenRun) -> Timestamp {
    get_covered_range(run).map_or(run.window.interval.start, |(start, _)| start)
}

fn get_time_range(end: Timestamp, window: &RunWindow) -> (Timestamp, Timestamp) {
    (window.interval.start.min(end - Duration::from_secs(1)), end)
}

impl UpstreamOutcomes {
    /// Clears any earlier outcome of the time range of `run`, and marks it unfinished if the job has `after: previous`.
    pub fn record_run_open(&mut self, run: &OpenRun) {
        let job = &run.launch.job;
        if let Some((start, end)) = get_covered_range(run) {
            let tasks = run.pipeline.tasks.iter().map(|task| Some(task.name.clone()));
            for key in tasks.chain([None]).map(|task| (job.clone(), task)) {
                let range_sets =
                    self.succeeded.get_mut(&key).into_iter().chain(self.skipped.get_mut(&key));
                range_sets.for_each(|ranges| ranges.remove_range(start, end));
            }
            self.failed.get_mut(job).into_iter().for_each(|ranges| ranges.remove_range(start, end));
            self.unfinished_tasks.remove_backfill_time(job, (start, end));
        }
        if run.pipeline.depends_on_previous_run() {
            self.mark_run_unfinished(run);
        }
        for task in run.pipeline.tasks.iter().filter(|task| task.depends_on_previous_task()) {
            self.unfinished_tasks.insert_task(run, &task.name);
        }
    }

    /// Withdraws the result of `task` in the open `run`, so that `after` waits for its next result.
    pub fn record_task_reopen(&mut self, run: &OpenRun, task: &TaskSpec) {
        if let Some((start, end)) = get_covered_range(run) {
            let key = (run.launch.job.clone(), Some(task.name.clone()));
            let range_sets =
                self.succeeded.get_mut(&key).into_iter().chain(self.skipped.get_mut(&key));
            range_sets.for_each(|ranges| ranges.remove_range(start, end));
        }
        if task.depends_on_previous_task() {
            self.unfinished_tasks.insert_task(run, &task.name);
        }
    }

    /// Starts or stops withholding the earlier success of the scheduled `time` of `job`.
    pub fn set_withheld(
        &mut self,
        job: &JobName,
        time: &(Timestamp, RunWindow),
        is_withheld: bool,
    ) {
        let ((start, end), ranges) =
            (get_time_range(time.0, &time.1), self.withheld.entry(job.clone()).or_default());
        match is_withheld {
            true => ranges.insert_range(start, end),
            false => ranges.remove_range(start, end),
        }
        if ranges.get_start_time().is_none() {
            self.withheld.remove(job);
        }
    }

    /// Makes later runs with `after: previous` wait for `run`.
    pub fn mark_run_unfinished(&mut self, run: &OpenRun) {
        match get_covered_range(run) {
            Some((start, end)) => {
                self.unfinished.entry(run.launch.job.clone()).or_default().insert_range(start, end)
            }
            None => drop(self.unfinished_triggers.insert(run.launch.clone())),
        }
    }

    /// Records that `task` of `run`, or the whole run if `task` is `None`, has succeeded or was skipped. Returns the covered
    /// range `(start, end]`.
    pub fn record_completion(
        &mut self,
        run: &OpenRun,
        task: Option<TaskName>,
        is_skipped: bool,
    ) -> Option<(Timestamp, Timestamp)> {
        let (start, end) = get_covered_range(run)?;
        let range_sets = if is_skipped { &mut self.skipped } else { &mut self.succeeded };
        range_sets.entry((run.launch.job.clone(), task)).or_default().insert_range(start, end);
        Some((start, end))
    }

    /// Records whether the time range of `run`, which has closed with `state`, still blocks later runs.
    pub fn record_run_close(&mut self, run: &OpenRun, state: RunState) {
        let job = &run.launch.job;
        let Some((start, end)) = get_covered_range(run) else { return };
        if state != RunState::Succeeded {
            self.failed.entry(job.clone()).or_default().insert_range(start, end);
        } else if let Some(unfinished) = self.unfinished.get_mut(job) {
            unfinished.remove_range(start, end);
        }
    }

    /// Returns the oldest triggered launch of `job` that later runs wait for.
    pub fn find_unfinished_trigger<'a>(&'a self, job: &'a JobName) -> Option<&'a LaunchName> {
        self.list_unfinished_triggers(job).next()
    }

    pub fn remove_unfinished_trigger(&mut self, launch: &LaunchName) {
        self.unfinished_triggers.remove(launch);
    }

    /// Marks the pending `times` of a backfill as unfinished, if `pipeline` has `previous` or `previous_task`.
    pub fn register_backfill_launches<'a>(
        &mut self,
        job: &JobName,
        pipeline: &Pipeline,
        times: impl IntoIterator<Item = &'a (Timestamp, RunWindow)>,
    ) {
        let (has_previous, has_previous_task) =
            (pipeline.depends_on_previous_run(), pipeline.depends_on_previous_task());
        for (time, window) in times.into_iter().take_while(|_| has_previous || has_previous_task) {
            let (start, end) = get_time_range(*time, window);
            if has_previous {
                self.unfinished.entry(job.clone()).or_default().insert_range(start, end);
            }
            if has_previous_task {
                self.unfinished_tasks.insert_backfill_time(job, (start, end));
            }
        }
    }

    /// Reverts [`Self::register_backfill_launches`] for `time`. For `previous`, a time that is open or failed stays unfinished.
    pub fn unregister_backfill_launch(
        &mut self,
        job: &JobName,
        time: Timestamp,
        window: &RunWindow,
        is_open: bool,
    ) {
        let (start, end) = get_time_range(time, window);
        self.unfinished_tasks.remove_backfill_time(job, (start, end));
        if !is_open
            && !self.has_failed_launch(job, end)
            && let Some(unfinished) = self.unfinished.get_mut(job)
        {
            unfinished.remove_range(start, end);
        }
    }

    fn list_unfinished_triggers<'a>(
        &'a self,
        job: &'a JobName,
    ) -> impl Iterator<Item = &'a LaunchName> {
        self.unfinished_triggers
            .range(LaunchName::from_schedule(job.clone(), Timestamp::MIN)..)
            .take_while(move |launch| launch.job == *job)
    }

    pub fn has_unfinished_launches(&self, job: &JobName) -> bool {
        self.unfinished.contains_key(job) || self.find_unfinished_trigger(job).is_some()
    }

    pub fn clear_unfinished_launches(&mut self, job: &JobName) {
        self.unfinished.remove(job);
        for launch in self.list_unfinished_triggers(job).cloned().collect::<Vec<_>>() {
            self.unfinished_triggers.remove(&launch);
        }
    }

    /// Clears the outcomes of `job`. With `after: previous`, run successes are retained, or a re-added job would never start.
    pub fn clear_job(&mut self, job: &JobName) {
        let retained_count = usize::from(
            self.unfinished.contains_key(job) && self.succeeded.contains_key(&(job.clone(), None)),
        );
        self.clear_unfinished_launches(job);
        self.unfinished_tasks.remove_job(job);
        self.failed.remove(job);
        for (range_sets, retained_count) in
            [(&mut self.succeeded, retained_count), (&mut self.skipped, 0)]
        {
            let keys = range_sets.range((job.clone(), None)..).map(|(key, _)| key.clone());
            let keys = keys.take_while(|(key_job, _)| key_job == job).skip(retained_count);
            for key in keys.collect::<Vec<_>>() {
                range_sets.remove(&key);
            }
        }
    }

    pub fn has_failed_launch(&self, job: &JobName, time: Timestamp) -> bool {
        self.failed.get(job).is_some_and(|ranges| ranges.find_range_end(time).is_some())
    }

    pub fn find_unfinished_predecessor(&self, run: &OpenRun) -> Option<Timestamp> {
        let (launch, run_start) = (&run.launch, get_run_start(run));
        let scheduled = self
            .unfinished
            .get(&launch.job)
            .and_then(TimeRangeSet::get_start_time)
            .filter(|&start| start < run_start);
        let triggered = self
            .find_unfinished_trigger(&launch.job)
            .filter(|first_trigger| *first_trigger < launch);
        scheduled
            .map(|start| start + Duration::from_secs(1))
            .or(triggered.map(|first_trigger| first_trigger.scheduled_at))
    }

    /// Returns the time of the previous run, or of an earlier open trigger, if `task` is unfinished in it.
    fn find_unfinished_previous_task(&self, run: &OpenRun, task: &TaskName) -> Option<Timestamp> {
        let (job, run_start) = (&run.launch.job, get_run_start(run));
        let has_later_completion = |time: Timestamp| {
            let task_key = (job.clone(), Some(task.clone()));
            let range_sets = [
                self.succeeded.get(&task_key),
                self.skipped.get(&task_key),
                self.succeeded.get(&(job.clone(), None)),
            ];
            range_sets.iter().flatten().any(|ranges| ranges.find_last_time(run_start) > Some(time))
        };
        let unfinished_time = self.unfinished_tasks.find_last_time(job, task, run_start);
        unfinished_time.filter(|&time| !has_later_completion(time)).or_else(|| {
            Some(self.unfinished_tasks.find_last_trigger(&run.launch, task)?.scheduled_at)
        })
    }

    pub fn find_unmet_dependency(&self, run: &OpenRun, task: &TaskSpec) -> Option<UnmetDependency> {
        self.list_unmet_dependencies(run, task).next()
    }

    pub fn list_unmet_dependencies(
        &self,
        run: &OpenRun,
        task: &TaskSpec,
    ) -> impl Iterator<Item = UnmetDependency> {
        task.after.iter().filter_map(move |after| match after {
            RunDependency::Previous => {
                self.find_unfinished_predecessor(run).map(UnmetDependency::Previous).or_else(|| {
                    self.find_unmet_upstream(
                        run,
                        &UpstreamDependency::from_job(run.launch.job.clone()),
                    )
                })
            }
            RunDependency::PreviousTask => self
                .find_unfinished_previous_task(run, &task.name)
                .map(UnmetDependency::PreviousTask),
            RunDependency::Job(upstream) => self.find_unmet_upstream(run, upstream),
        })
    }

    pub fn find_unmet_upstream(
        &self,
        run: &OpenRun,
        upstream: &UpstreamDependency,
    ) -> Option<UnmetDependency> {
        let time = self.find_first_gap(upstream, find_span(run, upstream)?)?;
        Some(UnmetDependency::Job(upstream.clone(), time))
    }

    /// Returns whether `upstream` was skipped at any of the scheduled times that `run` depends on.
    pub fn is_upstream_skipped(&self, run: &OpenRun, upstream: &UpstreamDependency) -> bool {
        let ranges = self.skipped.get(&(upstream.job.clone(), upstream.task.clone()));
        ranges
            .zip(find_span(run, upstream))
            .is_some_and(|(ranges, span)| ranges.has_time_between(span.first, span.last))
    }

    /// Returns the first time of the span at which `upstream` has neither succeeded nor been skipped.
    pub fn find_first_gap(
        &self,
        UpstreamDependency { job, task, .. }: &UpstreamDependency,
        ScheduledTimeRange { first, last }: ScheduledTimeRange,
    ) -> Option<Timestamp> {
        let (task_key, run_key) = ((job.clone(), task.clone()), (job.clone(), None));
        let range_sets = [
            self.succeeded.get(&task_key),
            self.skipped.get(&task_key),
            self.succeeded.get(&run_key),
        ];
        let withheld_time = self.withheld.get(job).and_then(|times| times.find_first_time(first));
        let withheld_time = withheld_time.filter(|&time| time <= last);
        let mut time = first;
        while time <= withheld_time.unwrap_or(last) {
            let range_ends =
                range_sets.iter().flatten().filter_map(|ranges| ranges.find_range_end(time));
            let Some(range_end) = range_ends.max() else { return Some(time) };
            time = range_end + Duration::from_secs(1);
        }
        withheld_time
    }
}
