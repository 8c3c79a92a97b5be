//! Tests the root cause of a wait, the outcomes of a run's tasks, and the impact of a job or a run.

use expect_test::expect;
use stagger_model::{HistoryEvent, LaunchName, RunRow, TeamScope};
use stagger_operations::{CauseTracer, ImpactSource, compute_impact, list_unsuccessful_tasks};
use stagger_state::{ChangeRequest, JobSelection, PauseTarget};
use stagger_timetable::JobEdgeCache;

use crate::cluster::{ClusterFixture, build_launch_rerun_request, parse_launch};

const JOBS: &str = "
defaults: { schedule: '0 * * * *' }
pools: { db: 1 }
jobs:
  raw.load:
    owner: operator
    tasks:
      fetch: { run: work }
      copy: { run: work, needs: fetch, pool: db }
  sales.total:
    owner: analyst
    deadline: 3h
    tasks:
      sum: { run: work, after: raw.load }
      publish: { run: work, needs: sum, deadline: 2h }
      audit: { run: work, deadline: 1m }
  sales.report: { run: work, after: sales.total/publish, deadline: 30m }
  sales.check: { run: work, after: sales.total/audit }
  finance.close: { run: work, after: sales.total }
  sales.archive: { run: work, after: finance.close }";

fn parse_scope(team: &str) -> TeamScope {
    (!team.is_empty()).then(|| team.parse().unwrap()).into()
}

fn abbreviate_times(text: &str) -> String {
    text.replace("2027-01-01T", "").replace(":00:00Z", "")
}

impl ClusterFixture {
    fn find_latest_try(&self, launch: &LaunchName) -> Option<RunRow> {
        let finished_tries = self.history.iter_events().filter_map(|event| match event {
            HistoryEvent::Run(row) if row.launch == *launch => Some(RunRow::clone(row)),
            _ => None,
        });
        self.get_state().engine.get_run_row(launch).or(finished_tries.last())
    }

    /// An empty `team` selects all teams.
    fn format_causes(&self, launch: &str, team: &str) -> String {
        let tracer = CauseTracer {
            state: self.get_state(),
            history: &self.take_snapshot(),
            find_run: &|launch| Ok(self.find_latest_try(launch)),
            workers: &[],
            scope: &parse_scope(team),
        };
        let lines = tracer.list_causes(&parse_launch(launch)).unwrap().into_iter().map(|cause| {
            let name = cause.launch.map_or(cause.job.to_string(), |launch| launch.to_string());
            let owner = cause.owner.map_or_default(|owner| format!(" [{owner}]"));
            let remedies = String::from_iter(cause.remedies.iter().map(|each| format!("; {each}")));
            format!("{name}{owner}: {}{remedies}\n", cause.reason)
        });
        abbreviate_times(&String::from_iter(lines))
    }

    /// `source` is a job or a launch.
    fn format_impact(&self, source: &str, team: &str) -> String {
        let job = source.split('@').next().unwrap().parse().unwrap();
        let run =
            source.contains('@').then(|| self.find_latest_try(&parse_launch(source)).unwrap());
        let source = run.as_ref().map_or(ImpactSource::Job(&job), |run| ImpactSource::Run {
            launch: &run.launch,
            state: run.state,
            interval_start: run.interval_start,
        });
        let edges = JobEdgeCache::default().get_index(&self.get_state().timetable);
        let impact = compute_impact(self.get_state(), &edges, source, &parse_scope(team));
        let mut lines = vec![format!(
            "{} jobs, {} runs, {} deadlines",
            impact.downstream_job_count, impact.blocked_run_count, impact.deadline_count
        )];
        lines.extend(impact.rows.into_iter().map(|row| {
            let name = row.launch.map_or(row.job.to_string(), |launch| launch.to_string());
            let details = [
                row.owner,
                row.deadline_at.map(|at| at.to_string()),
                row.deadline_task.map(|task| task.to_string()),
                row.deadline_missed.then(|| "missed".into()),
            ];
            let details =
                String::from_iter(details.iter().flatten().map(|each| format!(", {each}")));
            format!("{} {name} after {}{details}", row.depth, row.upstream_job)
        }));
        lines.extend(impact.other_teams.iter().map(|each| {
            format!(
                "{}: {} jobs, {} runs",
                each.team, each.downstream_job_count, each.blocked_run_count
            )
        }));
        abbreviate_times(&lines.join("\n")) + "\n"
    }

    fn pause_with_note(&mut self, target: PauseTarget) {
        self.commit_request(ChangeRequest::from_pause(target, Some("upgrade"))).unwrap();
    }
}

#[test]
fn traces_failure_and_reveals_only_names_and_states_of_other_teams() {
    let mut cluster = ClusterFixture::new(JOBS);
    cluster.simulate_hour("01", &["copy"]);
    expect![[r#"
        finance.close@01: waiting for upstream sales.total, which is running
        sales.total@01 [analyst]: waiting for upstream raw.load, which failed or was cancelled
        raw.load@01 [operator]: the run has ended as failed (copy: exit code 1); rerun the failed upstream run with `stagger rerun raw.load@01`
    "#]]
    .assert_eq(&cluster.format_causes("sales.archive@01", ""));
    expect![[r#"
        finance.close@01: the run is queued
        sales.total@01 [analyst]: waiting for upstream raw.load, which failed or was cancelled
        raw.load@01: the run has ended as failed; contact team raw, which owns the job
    "#]]
    .assert_eq(&cluster.format_causes("sales.archive@01", "sales"));

    cluster.start_rerun(&build_launch_rerun_request("raw.load@01"));
    cluster.run_tasks(&[]);
    assert_eq!(cluster.format_causes("sales.archive@01", ""), "");
}

#[test]
fn names_paused_pool_and_paused_job_with_their_notes() {
    let mut cluster = ClusterFixture::new(JOBS);
    cluster.pause_with_note(PauseTarget::Pool("db".parse().unwrap()));
    cluster.simulate_hour("01", &[]);
    expect![[r#"
        raw.load@01 [operator]: pool db is paused by test (upgrade); resume the pool with `stagger resume --pool db`
    "#]]
    .assert_eq(&cluster.format_causes("sales.total@01", ""));

    let mut cluster = ClusterFixture::new(JOBS);
    let jobs = JobSelection::Jobs(vec!["raw.load".parse().unwrap()]);
    cluster.pause_with_note(PauseTarget::Jobs(jobs));
    cluster.simulate_hour("01", &[]);
    expect![[r#"
        raw.load [operator]: the launch at 01 was skipped (paused), and the job is paused by test (upgrade); resume it with `stagger resume raw.load`; for past scheduled times, run `stagger backfill raw.load --from 01 --to 01 --missing`
        raw.load: the job is paused; contact team raw, which owns the job
    "#]]
    .assert_eq(&["", "sales"].map(|team| cluster.format_causes("sales.total@01", team)).concat());
}

#[test]
fn prefers_failure_to_nearer_wait_and_ignores_tasks_that_are_not_awaited() {
    let mut cluster = ClusterFixture::new(
        "
defaults: { schedule: '0 * * * *' }
jobs:
  slow: { run: work, worker: { host: absent } }
  open:
    tasks:
      load: { run: work }
      report: { run: work, needs: load }
      wait: { run: work, after: slow }
  middle: { run: work, after: open/report }
  both: { run: work, after: [slow, middle] }
  other: { run: work, after: open/wait }",
    );
    cluster.simulate_hour("01", &["load"]);
    expect![[r#"
        middle@01: waiting for upstream open/report, which is running
        open@01: the run is still open, but its task load has failed (exit code 1); rerun the failed upstream run with `stagger rerun open@01`
        open@01: waiting for upstream slow, which is queued
        slow@01: waiting for a worker with host=absent, and no matching worker is connected; start a worker with `stagger worker --label host=absent`
    "#]]
    .assert_eq(&["both@01", "other@01"].map(|launch| cluster.format_causes(launch, "")).concat());
}

#[test]
fn follows_long_chain_in_both_directions() {
    let jobs =
        (1..=200).map(|index| format!("  j{index}: {{ run: work, after: j{} }}\n", index - 1));
    let header = "defaults: { schedule: '0 * * * *' }\njobs:\n  j0: { run: work }\n";
    let mut cluster = ClusterFixture::new(&(header.to_owned() + &String::from_iter(jobs)));
    cluster.simulate_hour("01", &["j0@"]);
    let causes = cluster.format_causes("j200@01", "");
    assert_eq!(causes.lines().count(), 200);
    assert!(causes.ends_with("`stagger rerun j0@01`\n"), "{causes}");
    assert!(cluster.format_impact("j0@01", "").starts_with("200 jobs, 200 runs, 0 deadlines\n"));
}

#[test]
fn lists_blocked_runs_with_deadlines_and_counts_other_teams() {
    let mut cluster = ClusterFixture::new(JOBS);
    cluster.simulate_hour("01", &["copy"]);
    cluster.simulate_hour("02", &["copy"]);
    expect![[r#"
        5 jobs, 4 runs, 2 deadlines
        1 sales.total@01 after raw.load, analyst, 03, publish
        2 finance.close@01 after sales.total
        2 sales.check after sales.total
        2 sales.report@01 after sales.total, 01:30:00Z, missed
        3 sales.archive@01 after finance.close
    "#]]
    .assert_eq(&cluster.format_impact("raw.load@01", ""));
    expect![[r#"
        3 jobs, 4 runs, 2 deadlines
        1 sales.check after sales.total
        1 sales.report@01 after sales.total, 01:30:00Z, missed
        1 sales.report@02 after sales.total, 02:30:00Z
        2 sales.archive@01 after finance.close
        2 sales.archive@02 after finance.close
        finance: 1 jobs, 2 runs
    "#]]
    .assert_eq(&cluster.format_impact("sales.total", "sales"));

    // An edit does not change the deadline of a launch.
    cluster.apply_file(&JOBS.replace("deadline: 30m", "deadline: 45m"));
    let impact = cluster.format_impact("raw.load@02", "");
    assert!(impact.contains("sales.report@02 after sales.total, 02:30:00Z\n"), "{impact}");

    cluster.start_rerun(&build_launch_rerun_request("raw.load@01"));
    cluster.run_tasks(&[]);
    assert!(cluster.format_impact("raw.load@01", "").starts_with("5 jobs, 0 runs, 0 deadlines\n"));
}

#[test]
fn includes_runs_that_await_several_times_or_previous_runs() {
    let mut cluster = ClusterFixture::new(
        "
jobs:
  a: { schedule: '0 * * * *', run: work }
  sum: { schedule: '0 */3 * * *', run: work, after: a }
  serial: { schedule: '0 * * * *', run: work, after: previous }",
    );
    for hour in ["01", "02", "03"] {
        cluster.simulate_hour(hour, &["a@01", "a@03", "serial@01"]);
    }
    let sources = ["a@01", "a@02", "a@03", "serial@02"];
    expect![[r#"
        1 jobs, 1 runs, 0 deadlines
        1 sum@03 after a
        1 jobs, 0 runs, 0 deadlines
        1 sum after a
        1 jobs, 1 runs, 0 deadlines
        1 sum@03 after a
        0 jobs, 1 runs, 0 deadlines
        0 serial@03 after serial
    "#]]
    .assert_eq(&sources.map(|source| cluster.format_impact(source, "")).concat());
}

#[test]
fn attributes_unexecuted_tasks_to_their_origin() {
    let mut cluster = ClusterFixture::new(
        "
jobs:
  a:
    schedule: '0 * * * *'
    tasks:
      optional: { run: work, allow_failure: true }
      plan: { run: work, skip_exit_codes: 1 }
      load: { run: work }
      full: { run: work, needs: plan }
      sum: { run: work, needs: [optional, load] }
      report: { run: work, needs: sum }
      unlock: { run: work, needs: load, when: always }",
    );
    cluster.simulate_hour("01", &["optional", "plan", "/load"]);
    let mut rows = Vec::from_iter(cluster.history.iter_events().filter_map(|event| match event {
        HistoryEvent::Task(row) => Some(stagger_model::TaskRow::clone(row)),
        _ => None,
    }));
    rows.sort_by_key(|row| row.position);
    let outcomes = list_unsuccessful_tasks(&rows).into_iter().map(|outcome| {
        let origin = outcome.caused_by.map_or_default(|task| format!("({task})"));
        format!("{}={}{origin} ", outcome.task, outcome.state)
    });
    assert_eq!(
        String::from_iter(outcomes).trim_end(),
        "load=failed optional=failed sum=upstream_failed(load) report=upstream_failed(load) plan=skipped full=skipped(plan)"
    );
}
