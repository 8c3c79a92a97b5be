//! Scenario tests of a timetable with edits, pauses and outages.

use std::sync::Arc;
use std::time::Duration;

use expect_test::{Expect, expect};
use stagger_model::{
    CatchupPolicy, JobName, JobSpec, ScheduleCalendar, ShiftDirection, SpreadWindow, Timestamp,
    format, parse_duration,
};
use stagger_timetable::{
    DefinitionSource, DueIndex, ScheduleAction, ScheduleDecision, Timetable, TimetableEdit,
};

use crate::build_schedule_spec;

/// Simulates one job and a leader that is available except during `simulate_outage`.
struct TimetableFixture {
    timetable: Timetable,
    job: JobName,
    now: Timestamp,
    transcript: String,
}

fn build_spec(schedule: &str) -> JobSpec {
    JobSpec { timing: build_schedule_spec(schedule, "UTC", None), ..JobSpec::default() }
}

fn build_spread_spec(schedule: &str, seconds: u32) -> JobSpec {
    JobSpec {
        timing: build_schedule_spec(schedule, "UTC", Some(SpreadWindow::Seconds(seconds))),
        ..JobSpec::default()
    }
}

/// Starts a scenario at `time_of_day` on Friday 1 January 2027.
fn start_scenario(time_of_day: &str) -> TimetableFixture {
    let now = format!("2027-01-01T{time_of_day}:00Z").parse().unwrap();
    TimetableFixture {
        timetable: Timetable::default(),
        job: "sales.nightly".parse().unwrap(),
        now,
        transcript: String::new(),
    }
}

fn format_short_time(time: Timestamp) -> String {
    time.to_jiff().strftime("%a %H:%M:%S").to_string()
}

impl TimetableFixture {
    fn apply_spec(mut self, spec: JobSpec) -> Self {
        let edit = TimetableEdit::Put {
            name: self.job.clone(),
            spec: Arc::new(spec),
            origin: DefinitionSource::Applied,
            paused: false,
        };
        self.timetable.apply_edit(self.now, edit);
        self
    }

    fn remove_job(mut self) -> Self {
        self.timetable.apply_edit(self.now, TimetableEdit::Remove(self.job.clone()));
        self
    }

    fn pause_job(mut self) -> Self {
        assert!(self.timetable.pause_job(&self.job));
        self
    }

    fn simulate_restore(mut self) -> Self {
        self.timetable.pause_jobs_after_restore(self.now);
        self
    }

    fn resume_job(mut self) -> Self {
        assert!(self.timetable.resume_job(self.now, &self.job));
        self
    }

    /// Advances the clock by `duration` without decisions, and reloads the timetable from a snapshot.
    fn simulate_outage(self, duration: &str) -> Self {
        let timetable = format::decode_value(&format::encode_value(&self.timetable)).unwrap();
        Self { timetable, now: self.now + parse_duration(duration).unwrap(), ..self }
    }

    fn rewind_clock(self, duration: &str) -> Self {
        Self { now: self.now - parse_duration(duration).unwrap(), ..self }
    }

    fn decide_due_jobs(&self) -> Vec<ScheduleDecision> {
        DueIndex::from_timetable(&self.timetable).decide_due_jobs(&self.timetable, self.now, 1_000)
    }

    fn commit_decisions(mut self, decisions: &[ScheduleDecision]) -> Self {
        for decision in
            decisions.iter().filter(|decision| self.timetable.advance_cursor(decision).is_some())
        {
            let description = match decision.action {
                ScheduleAction::Launch { scheduled_at, is_late: false, .. } => {
                    format!("launch {}", format_short_time(scheduled_at))
                }
                ScheduleAction::Launch { scheduled_at, .. } => {
                    format!("catch up {}", format_short_time(scheduled_at))
                }
                ScheduleAction::Skip { first, last, times, reason, .. } => {
                    format!(
                        "skip {times} as {reason}, {} to {}",
                        format_short_time(first),
                        format_short_time(last)
                    )
                }
                ScheduleAction::DeleteJob => {
                    unreachable!("advance_cursor returns None for a job deletion")
                }
            };
            self.transcript += &format!("{}  {description}\n", format_short_time(self.now));
        }
        self
    }

    fn advance_clock(mut self, duration: &str) -> Self {
        let end = self.now + parse_duration(duration).unwrap_or(Duration::ZERO);
        while let Some(due_at) = DueIndex::from_timetable(&self.timetable)
            .get_next_due_time()
            .filter(|&due_at| due_at <= end)
        {
            self.now = self.now.max(due_at);
            let decisions = self.decide_due_jobs();
            self = self.commit_decisions(&decisions);
        }
        Self { now: end, ..self }
    }

    fn assert_transcript(self, expected: Expect) {
        expected.assert_eq(&self.transcript);
    }
}

#[test]
fn defers_schedule_changed_to_past_time_until_next_day() {
    start_scenario("13:00")
        .apply_spec(build_spec("0 14 * * *"))
        .advance_clock("90m")
        .apply_spec(build_spec("15 14 * * *"))
        .advance_clock("24h")
        .assert_transcript(expect![[r#"
            Fri 14:00:00  launch Fri 14:00:00
            Sat 14:15:00  launch Sat 14:15:00
        "#]]);
}

#[test]
fn launches_once_when_job_is_reapplied_before_commit() {
    let scenario =
        start_scenario("13:00").apply_spec(build_spec("0 14 * * *")).simulate_outage("1h");
    let decisions = scenario.decide_due_jobs();
    let edited_spec = JobSpec { max_backlog: 5, ..build_spec("0 14 * * *") };
    scenario
        .apply_spec(edited_spec)
        .commit_decisions(&decisions)
        .advance_clock("1m")
        .commit_decisions(&decisions)
        .assert_transcript(expect![[r#"
        Fri 14:00:00  launch Fri 14:00:00
    "#]]);
}

#[test]
fn does_not_relaunch_recreated_job_after_clock_rollback() {
    let scenario = start_scenario("13:59")
        .apply_spec(build_spec("@hourly"))
        .advance_clock("2m")
        .remove_job()
        .advance_clock("1s");
    scenario
        .rewind_clock("10m")
        .apply_spec(build_spec("@hourly"))
        .advance_clock("70m")
        .assert_transcript(expect![[r#"
        Fri 14:00:00  launch Fri 14:00:00
        Fri 15:00:00  launch Fri 15:00:00
    "#]]);
}

#[test]
fn records_pending_launch_of_removed_job_as_skip() {
    start_scenario("23:00")
        .apply_spec(build_spread_spec("@daily", 43_200))
        .advance_clock("61m")
        .remove_job()
        .advance_clock("48h")
        .assert_transcript(expect![[r#"
            Sat 00:01:00  skip 1 as removed, Sat 00:00:00 to Sat 00:00:00
        "#]]);
}

#[test]
fn preserves_offset_delayed_launch_across_edit() {
    start_scenario("23:00")
        .apply_spec(build_spread_spec("@daily", 43_200))
        .advance_clock("61m")
        .apply_spec(build_spec("0 23 * * *"))
        .advance_clock("24h")
        .assert_transcript(expect![[r#"
            Sat 09:34:49  launch Sat 00:00:00
            Sat 23:00:00  launch Sat 23:00:00
        "#]]);
}

#[test]
fn preserves_offset_across_restarts() {
    let scenario = start_scenario("23:00").apply_spec(build_spread_spec("@daily", 43_200));
    (0..40)
        .fold(scenario, |scenario, _| scenario.simulate_outage("1s").advance_clock("1h"))
        .assert_transcript(expect![[r#"
        Sat 09:34:49  launch Sat 00:00:00
        Sun 09:34:49  launch Sun 00:00:00
    "#]]);
}

#[test]
fn skips_launches_due_while_paused() {
    let scenario =
        start_scenario("17:59").apply_spec(build_spec("* * * * *")).advance_clock("1m").pause_job();
    scenario.simulate_outage("62h30s").resume_job().advance_clock("1m").assert_transcript(expect![
        [r#"
        Fri 18:00:00  launch Fri 18:00:00
        Mon 08:00:30  skip 3720 as paused, Fri 18:01:00 to Mon 08:00:00
        Mon 08:01:00  launch Mon 08:01:00
    "#]
    ]);
}

#[test]
fn applies_catchup_policy_after_outage() {
    let run_outage = |catchup| {
        let scenario = start_scenario("00:30").apply_spec(JobSpec {
            catchup,
            max_backlog: 2,
            ..build_spec("@hourly")
        });
        format!("{catchup}:\n{}", scenario.simulate_outage("5h").advance_clock("30m").transcript)
    };
    expect![[r#"
        all:
        Fri 05:30:00  skip 3 as backlog, Fri 01:00:00 to Fri 03:00:00
        Fri 05:30:00  catch up Fri 04:00:00
        Fri 05:30:00  catch up Fri 05:00:00
        Fri 06:00:00  launch Fri 06:00:00
        latest:
        Fri 05:30:00  skip 4 as late, Fri 01:00:00 to Fri 04:00:00
        Fri 05:30:00  catch up Fri 05:00:00
        Fri 06:00:00  launch Fri 06:00:00
        none:
        Fri 05:30:00  skip 5 as late, Fri 01:00:00 to Fri 05:00:00
        Fri 06:00:00  launch Fri 06:00:00
    "#]]
    .assert_eq(
        &[CatchupPolicy::All, CatchupPolicy::Latest, CatchupPolicy::None].map(run_outage).concat(),
    );
}

#[test]
fn treats_launch_within_grace_period_as_on_time() {
    start_scenario("00:59")
        .apply_spec(JobSpec { catchup: CatchupPolicy::None, ..build_spec("@hourly") })
        .simulate_outage("2m")
        .advance_clock("1s")
        .assert_transcript(expect![[r#"
            Fri 01:01:00  launch Fri 01:00:00
        "#]]);
}

#[test]
fn catches_up_in_job_time_zone() {
    let spec = JobSpec {
        timing: build_schedule_spec("0 9 * * *", "Asia/Kolkata", None),
        ..JobSpec::default()
    };
    start_scenario("00:00")
        .apply_spec(spec)
        .advance_clock("24h")
        .simulate_outage("24h")
        .advance_clock("24h")
        .assert_transcript(expect![[r#"
        Fri 03:30:00  launch Fri 03:30:00
        Sun 00:00:00  catch up Sat 03:30:00
        Sun 03:30:00  launch Sun 03:30:00
    "#]]);
}

#[test]
fn merges_missed_per_second_launches_into_skip_ranges() {
    let build_catchup_spec = |schedule| JobSpec {
        catchup: CatchupPolicy::Latest,
        grace: Duration::from_millis(500),
        ..build_spec(schedule)
    };
    start_scenario("00:00")
        .apply_spec(build_catchup_spec("* * * * * *"))
        .simulate_outage("2d")
        .advance_clock("1ms")
        .assert_transcript(expect![[r#"
        Sun 00:00:00  skip 172798 as late, Fri 00:00:01 to Sat 23:59:58
        Sun 00:00:00  catch up Sat 23:59:59
        Sun 00:00:00  launch Sun 00:00:00
    "#]]);
    // A list of schedules needs one search for each time, so the skips span several log entries.
    start_scenario("00:00")
        .apply_spec(build_catchup_spec("* * * * * *|@daily"))
        .simulate_outage("2d")
        .advance_clock("1ms")
        .assert_transcript(expect![[r#"
        Sun 00:00:00  skip 99999 as late, Fri 00:00:01 to Sat 03:46:39
        Sun 00:00:00  skip 72799 as late, Sat 03:46:40 to Sat 23:59:58
        Sun 00:00:00  catch up Sat 23:59:59
        Sun 00:00:00  launch Sun 00:00:00
    "#]]);
}

/// The original cluster may have removed the spread after the backup, and launched the job at midnight.
#[test]
fn skips_launch_scheduled_before_restore_regardless_of_offset() {
    let scenario = start_scenario("23:00").apply_spec(build_spread_spec("@daily", 43_200));
    scenario
        .simulate_outage("61m")
        .simulate_restore()
        .resume_job()
        .advance_clock("36h")
        .assert_transcript(expect![[r#"
        Sat 09:34:49  skip 1 as restored, Sat 00:00:00 to Sat 00:00:00
        Sun 09:34:49  launch Sun 00:00:00
    "#]]);
}

fn build_calendar_spec(schedule: &str, days: &[&str], shift: Option<ShiftDirection>) -> JobSpec {
    let calendar = ScheduleCalendar {
        except: days.iter().map(|day| day.parse().unwrap()).collect(),
        shift,
        ..ScheduleCalendar::default()
    };
    let mut spec = build_spec(schedule);
    spec.timing.calendar = Some(Arc::new(calendar));
    spec
}

#[test]
fn records_excluded_date_as_skip_in_catchup_order() {
    start_scenario("12:00")
        .apply_spec(build_calendar_spec("0 9 * * *", &["2027-01-03"], None))
        .simulate_outage("3d")
        .advance_clock("1d")
        .assert_transcript(expect![[r#"
            Mon 12:00:00  catch up Sat 09:00:00
            Mon 12:00:00  skip 1 as excepted, Sun 09:00:00 to Sun 09:00:00
            Mon 12:00:00  catch up Mon 09:00:00
            Tue 09:00:00  launch Tue 09:00:00
        "#]]);
}

#[test]
fn shifts_occurrence_to_nearest_workday_and_launches_once() {
    let holidays = ["2027-01-11", "2027-01-12"];
    let run_week = |schedule, shift| {
        format!(
            "{schedule} {shift}:\n{}",
            start_scenario("12:00")
                .simulate_outage("6d")
                .apply_spec(build_calendar_spec(schedule, &holidays, Some(shift)))
                .advance_clock("7d")
                .transcript
        )
    };
    let weeks = [
        run_week("0 9 * * mon", ShiftDirection::Earlier),
        run_week("0 9 * * mon", ShiftDirection::Later),
        run_week("0 9 * * mon-fri", ShiftDirection::Later),
    ];
    expect![[r#"
        0 9 * * mon earlier:
        Fri 09:00:00  launch Fri 09:00:00
        0 9 * * mon later:
        Wed 09:00:00  launch Wed 09:00:00
        0 9 * * mon-fri later:
        Fri 09:00:00  launch Fri 09:00:00
        Wed 09:00:00  launch Wed 09:00:00
        Thu 09:00:00  launch Thu 09:00:00
    "#]]
    .assert_eq(&weeks.concat());
}

#[test]
fn schedules_only_between_start_and_end() {
    let (mut spec, parse_time) = (build_spec("@hourly"), |text: &str| text.parse().ok());
    spec.timing.calendar = Some(Arc::new(ScheduleCalendar {
        start: parse_time("2027-01-01T03:00:00Z"),
        end: parse_time("2027-01-01T04:00:00Z"),
        ..ScheduleCalendar::default()
    }));
    start_scenario("00:30").apply_spec(spec).advance_clock("1d").assert_transcript(expect![[r#"
        Fri 03:00:00  launch Fri 03:00:00
        Fri 04:00:00  launch Fri 04:00:00
    "#]]);
}
