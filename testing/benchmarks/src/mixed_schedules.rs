//! Runs jobs with mixed schedules and `spread: auto` on three servers and two workers, and kills the leader once.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;
use stagger_harness::{
    ClusterConfig, LaunchSubscriber, TestCluster, get_current_time, sleep_until, wait_until,
};
use stagger_model::{JobName, LaunchName, ScheduleSpec, SpreadWindow, Timestamp};
use stagger_timetable::SchedulePlanner;

use super::SetComparison;

pub struct MixedSchedulesReport {
    pub jobs: usize,
    pub due_count: usize,
    /// One comparison for each source of launches: the stream, the file that the commands write, and SQL.
    pub sources: Vec<(&'static str, SetComparison<LaunchName>)>,
    /// The number of launches in any source that were not due.
    pub unexpected_count: usize,
}

/// Parses `schedules_tsv`, which has a header row followed by a tab-separated job name and schedule on each line.
pub fn parse_schedules(schedules_tsv: &str) -> impl Iterator<Item = (JobName, &str)> {
    let rows = schedules_tsv.lines().skip(1).map(|line| line.split('\t').collect::<Vec<_>>());
    rows.map(|cells| (cells[0].parse().unwrap(), cells[1]))
}

/// Applies the jobs with the server clocks set back by `backlog`, so that a short benchmark has launches to catch up.
pub fn run_mixed_schedules(
    binary: &Path,
    schedules_tsv: &str,
    duration: Duration,
    backlog: Duration,
) -> MixedSchedulesReport {
    let schedules: Vec<_> = parse_schedules(schedules_tsv).collect();
    let clock_offset = (!backlog.is_zero()).then(|| -(backlog.as_secs() as i64));
    let mut cluster = TestCluster::start_cluster(
        binary,
        ClusterConfig { workers: 2, clock_offset, ..ClusterConfig::default() },
    );
    let jobs =
        schedules.iter().map(|(job, schedule)| (job.to_string(), json!({ "schedule": schedule })));
    let defaults = json!({ "spread": "auto", "run": "echo $STAGGER_LAUNCH >> marks" });
    cluster.apply_yaml(
        &json!({ "defaults": defaults, "jobs": jobs.collect::<serde_json::Map<_, _>>() })
            .to_string(),
    );
    let start: Timestamp = cluster.query_rows("SELECT max(at) FROM audit")[0].parse().unwrap();
    if clock_offset.is_some() {
        cluster.set_confirmed_clock_offset(0);
    }

    let end = get_current_time() + duration;
    sleep_until(end - duration / 2);
    let leader = cluster.find_leader();
    cluster.servers.remove(&leader);
    sleep_until(end);

    let due_launches = list_due_launches(&schedules, start, end);
    let finished_runs_clause = format!(
        "runs JOIN launches USING (launch) WHERE finished_at IS NOT NULL AND sequence > 0 AND planned_at <= '{end}'"
    );
    wait_until("all due runs to finish", || {
        cluster.count_rows(&finished_runs_clause) >= due_launches.len()
    });
    let parse_launch_names =
        |lines: Vec<String>| lines.iter().map(|line| line.parse().unwrap()).collect::<Vec<_>>();
    let sources = [
        (
            "stream",
            LaunchSubscriber::new(&cluster.nats)
                .read_launches()
                .iter()
                .map(|launch| launch.name.clone())
                .collect(),
        ),
        ("marks", parse_launch_names(cluster.read_lines("marks"))),
        (
            "SQL launches",
            parse_launch_names(
                cluster.query_rows("SELECT launch FROM launches WHERE outcome = 'launched'"),
            ),
        ),
        (
            "SQL runs",
            parse_launch_names(
                cluster.query_rows("SELECT launch FROM runs WHERE state = 'succeeded'"),
            ),
        ),
    ];

    // The cluster is still running, so launches planned after `end` are excluded.
    let later_launches = &list_due_launches(&schedules, start, get_current_time()) - &due_launches;
    let sources = sources.map(|(source, mut observed)| {
        observed.retain(|launch| !later_launches.contains(launch));
        (source, observed)
    });
    MixedSchedulesReport {
        jobs: schedules.len(),
        due_count: due_launches.len(),
        unexpected_count: sources
            .iter()
            .flat_map(|(_, observed)| observed)
            .filter(|launch| !due_launches.contains(launch))
            .count(),
        sources: sources
            .map(|(source, observed)| (source, SetComparison::new(observed, due_launches.clone())))
            .into(),
    }
}

fn list_due_launches(
    schedules: &[(JobName, &str)],
    start: Timestamp,
    end: Timestamp,
) -> BTreeSet<LaunchName> {
    let (mut planner, mut due_launches) = (SchedulePlanner::default(), BTreeSet::new());
    for (job, schedule) in schedules {
        let timing = ScheduleSpec {
            schedules: [(*schedule).into()].into(),
            spread: Some(SpreadWindow::Auto),
            ..ScheduleSpec::default()
        };
        let plan = planner.build_plan(job, &timing).unwrap();
        let times = std::iter::successors(plan.find_next_occurrence(start), |last| {
            plan.find_next_occurrence(last.scheduled_at)
        });
        let times = times.take_while(|time| time.planned_at <= end);
        due_launches
            .extend(times.map(|time| LaunchName::from_schedule(job.clone(), time.scheduled_at)));
    }
    due_launches
}

impl MixedSchedulesReport {
    pub fn passes_verification(&self) -> bool {
        self.unexpected_count == 0
            && self.sources.iter().all(|(_, comparison)| comparison.passes_verification())
    }
}

impl fmt::Display for MixedSchedulesReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} jobs, {} launches due, {} unexpected",
            self.jobs, self.due_count, self.unexpected_count
        )?;
        self.sources
            .iter()
            .try_for_each(|(source, comparison)| write!(f, "\n{source}: {comparison}"))
    }
}
