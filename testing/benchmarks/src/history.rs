//! Generates launch and run history for many jobs, for query benchmarks.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::path::Path;
use std::time::Duration;

use stagger_harness::{HistoryBuilder, get_current_time};
use stagger_model::{
    HistoryEvent, JobName, Launch, LaunchCause, LaunchName, LaunchRow, LaunchSuffix, PublishStatus,
    Reason, RunParameters, RunRow, RunState, ScheduleSpec, SkipReason, SkippedLaunchRange,
    SpreadWindow, Timestamp,
};
use stagger_timetable::{ScheduleOccurrence, SchedulePlan, SchedulePlanner};

use super::mixed_schedules::parse_schedules;

const HOUR: Duration = Duration::from_secs(3600);
/// The approximate number of launches in one full log entry.
const LAUNCHES_PER_ENTRY: u64 = 2_000;

struct HistoryGenerator {
    jobs: Vec<(JobName, SchedulePlan)>,
    /// The next occurrence of each job as `(planned_at, scheduled_at, job_index)`, ordered by `planned_at`.
    due_queue: BinaryHeap<Reverse<(Timestamp, Timestamp, usize)>>,
    /// The unfinished runs, keyed by `finished_at` and sequence number.
    active_runs: BTreeMap<(Timestamp, u64), RunRow>,
    rng: fastrand::Rng,
    sequence: u64,
    /// `(planned_at, launched_at, published_at)` of the latest simulated log entry.
    current_entry: (Timestamp, Timestamp, Timestamp),
}

/// Generates about `launch_count` launches, ending near the current time. Each of `copies` teams runs every job in `schedules_tsv`,
/// and two of every three jobs have `spread: auto`. One occurrence in 200 is skipped, and one in 200 is a manual trigger.
pub fn generate_history(
    data_directory: &Path,
    schedules_tsv: &str,
    copies: usize,
    launch_count: u64,
) {
    let mut planner = SchedulePlanner::default();
    let mut jobs = Vec::new();
    for (copy, (job, schedule)) in
        (0..copies).flat_map(|copy| parse_schedules(schedules_tsv).map(move |job| (copy, job)))
    {
        let spread = (jobs.len() % 3 != 0).then_some(SpreadWindow::Auto);
        let job = format!("team{copy}.{job}").parse().unwrap();
        let plan = planner.build_plan(
            &job,
            &ScheduleSpec {
                schedules: [schedule.into()].into(),
                spread,
                ..ScheduleSpec::default()
            },
        );
        jobs.push((job, plan.unwrap()));
    }
    let (now, week) = (get_current_time(), 7 * 24 * HOUR);
    let count_weekly_launches = |(_, plan): &(_, SchedulePlan)| {
        let times = std::iter::successors(plan.find_next_occurrence(now), |last| {
            plan.find_next_occurrence(last.scheduled_at)
        });
        times.take_while(|next| next.scheduled_at <= now + week).count()
    };
    let weeks = launch_count as f64 / jobs.iter().map(count_weekly_launches).sum::<usize>() as f64;
    let mut time = now - week.mul_f64(weeks * 1.01) - 24 * HOUR;

    let find_first_occurrence = |(job_index, (_, plan)): (usize, &(_, SchedulePlan))| {
        plan.find_next_occurrence(time)
            .map(|next| Reverse((next.planned_at, next.scheduled_at, job_index)))
    };
    let due_queue = jobs.iter().enumerate().filter_map(find_first_occurrence).collect();
    let (active_runs, current_entry) = Default::default();
    let mut generator = HistoryGenerator {
        jobs,
        due_queue,
        active_runs,
        rng: fastrand::Rng::with_seed(1),
        sequence: 0,
        current_entry,
    };
    let history_builder = HistoryBuilder::new(data_directory);
    while generator.sequence < launch_count {
        time = time + HOUR;
        history_builder.write_events(time, &generator.generate_events(time));
    }
    history_builder.initialize_cluster(([127, 0, 0, 1], 7400).into());
}

impl HistoryGenerator {
    fn generate_events(&mut self, end: Timestamp) -> Vec<HistoryEvent> {
        let mut events = Vec::new();
        while let Some(&Reverse((planned_at, scheduled_at, job_index))) =
            self.due_queue.peek().filter(|next| next.0.0 < end)
        {
            self.due_queue.pop();
            let plan = &self.jobs[job_index].1;
            self.due_queue.extend(
                plan.find_next_occurrence(scheduled_at)
                    .map(|next| Reverse((next.planned_at, next.scheduled_at, job_index))),
            );
            let occurrence =
                plan.find_next_occurrence(scheduled_at - Duration::from_secs(1)).unwrap();
            assert_eq!(occurrence.planned_at, planned_at);
            events.push(HistoryEvent::Launch(self.generate_launch(job_index, occurrence)));
        }
        events.extend(
            self.active_runs
                .extract_if(..(end, 0), |_, _| true)
                .map(|(_, run)| HistoryEvent::Run(run.into())),
        );
        events
    }

    fn sample_duration(&mut self, range: std::ops::Range<u64>) -> Duration {
        Duration::from_micros(self.rng.u64(range))
    }

    fn generate_launch(&mut self, job_index: usize, occurrence: ScheduleOccurrence) -> LaunchRow {
        let ScheduleOccurrence { scheduled_at, planned_at, placement, .. } = occurrence;
        let (job, sample) = (self.jobs[job_index].0.clone(), self.rng.u8(..200));
        if sample == 0 {
            let (cause, reason, first, last) =
                (LaunchCause::Schedule, SkipReason::Overlap, scheduled_at, scheduled_at);
            return LaunchRow::Skipped(SkippedLaunchRange {
                job,
                cause,
                reason,
                placement,
                first,
                last,
                skipped_count: 1,
                planned_at,
            });
        }
        self.sequence += 1;
        if self.current_entry.0 != planned_at || self.sequence.is_multiple_of(LAUNCHES_PER_ENTRY) {
            let launched_at =
                planned_at.max(self.current_entry.2) + self.sample_duration(100..2_000);
            self.current_entry =
                (planned_at, launched_at, launched_at + self.sample_duration(1_000..8_000));
        }
        let (_, launched_at, published_at) = self.current_entry;
        let cause = if sample == 1 { LaunchCause::Trigger } else { LaunchCause::Schedule };
        let suffix = (sample == 1).then_some(LaunchSuffix { number: self.sequence / 200, cause });
        let name = LaunchName { job, scheduled_at, suffix };

        let started_at = launched_at + self.sample_duration(1_000..20_000);
        let finished_at = started_at + self.sample_duration(1_000_000..1_800_000_000);
        let has_failed = sample < 6;
        let run = RunRow {
            launch: name.clone(),
            try_number: 1,
            state: if has_failed { RunState::Failed } else { RunState::Succeeded },
            interval_start: scheduled_at - HOUR,
            date: stagger_model::DataInterval { start: scheduled_at - HOUR, utc_offset_seconds: 0 }
                .get_start_date(),
            params: RunParameters::new(),
            message: None,
            queued_at: launched_at,
            started_at: Some(started_at),
            finished_at: Some(finished_at),
            reason: has_failed.then_some(Reason::ExitCode(1)),
        };
        self.active_runs.insert((finished_at, self.sequence), run);
        let publication = PublishStatus::Stored { sequence: self.sequence, at: published_at };
        LaunchRow::Launched(Launch { name, cause, placement, planned_at, launched_at }, publication)
    }
}
