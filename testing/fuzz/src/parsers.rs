//! The fuzz targets for the parsers of user input. Each asserts its invariants, and returns whether it accepted the input.

use stagger_jobfile::cronjob::{CronJobImportOptions, import_cronjobs};
use stagger_jobfile::crontab::{CrontabImportOptions, Cutover, import_crontab};
use stagger_jobfile::{JobFileDefinitions, SourceFile, diff_jobs, load_definitions};
use stagger_model::{JobName, ScheduleSpec, Team, Timestamp};
use stagger_timetable::{SchedulePlan, SchedulePlanner};

/// 2027-03-27T12:00:00Z, the day before a clock change in `TIME_ZONE`.
const NOW_SECONDS: i64 = 1_806_148_800;
const TIME_ZONE: &str = "Europe/Berlin";

pub struct ParserTarget {
    pub name: &'static str,
    pub verify_input: fn(&str) -> bool,
    pub list_seeds: fn() -> Vec<&'static str>,
}

pub const PARSER_TARGETS: [ParserTarget; 5] = [
    ParserTarget {
        name: "schedule",
        verify_input: verify_schedule,
        list_seeds: || include_str!("../seeds/schedule.txt").lines().collect(),
    },
    ParserTarget {
        name: "crontab",
        verify_input: verify_crontab,
        list_seeds: || vec![include_str!("../seeds/crontab.txt")],
    },
    ParserTarget {
        name: "cronjob",
        verify_input: verify_cronjob,
        list_seeds: || vec![include_str!("../seeds/cronjob.yaml")],
    },
    ParserTarget {
        name: "job_file",
        verify_input: verify_job_file,
        list_seeds: || vec![include_str!("../seeds/job_file.yaml")],
    },
    ParserTarget {
        name: "calendar",
        verify_input: verify_calendar,
        list_seeds: || vec![include_str!("../seeds/calendar.ics")],
    },
];

fn create_source(path: &str, text: &str) -> SourceFile {
    SourceFile { path: path.into(), text: text.into() }
}

fn load_import(yaml: &str) -> JobFileDefinitions {
    load_definitions(&[create_source("jobs.yaml", yaml)], None)
        .unwrap_or_else(|problems| panic!("the import's output does not load: {problems}\n{yaml}"))
}

/// Asserts that the next scheduled times increase, and returns them.
fn list_next_times(plan: &SchedulePlan) -> Vec<Timestamp> {
    let find_next_time = |&after: &Timestamp| Some(plan.find_next_occurrence(after)?.scheduled_at);
    let now = Timestamp::from_seconds(NOW_SECONDS);
    let times: Vec<_> = std::iter::successors(Some(now), find_next_time).take(4).collect();
    assert!(times.is_sorted_by(|earlier, later| earlier < later), "{times:?}");
    times[1..].into()
}

/// A valid expression fires, and the backward search agrees with the forward search.
fn verify_schedule(expression: &str) -> bool {
    let timing = ScheduleSpec {
        schedules: [expression.into()].into(),
        timezone: Some(TIME_ZONE.into()),
        ..ScheduleSpec::default()
    };
    let job: JobName = "fuzz.job".parse().unwrap();
    let Ok(plan) = SchedulePlanner::default().build_plan(&job, &timing) else { return false };
    plan.format_description();
    // An expression can match only times that a clock change skips, so only UTC guarantees a next time.
    let utc_timing = ScheduleSpec { timezone: None, ..timing };
    let utc_plan = SchedulePlanner::default().build_plan(&job, &utc_timing).unwrap();
    assert!(!list_next_times(&utc_plan).is_empty());
    for time in list_next_times(&plan) {
        assert_eq!(plan.find_latest_scheduled_time(time), Some(time));
    }
    true
}

/// The output loads, and the cutover adds a guard to exactly the imported lines.
fn verify_crontab(text: &str) -> bool {
    let count_jobs = |has_user_column| {
        let options = CrontabImportOptions {
            has_user_column,
            user: Some("etl".into()),
            host: "db1".into(),
            timezone: TIME_ZONE.into(),
            team: Team::default(),
            cutover: Some(Cutover::ToStagger(Timestamp::from_seconds(NOW_SECONDS))),
        };
        let (import, guarded_crontab) = import_crontab(text, &options);
        let job_count = load_import(&import.yaml).jobs.len();
        assert_eq!(guarded_crontab.lines().count(), text.lines().count());
        let count_guards = |text: &str| text.matches(&format!("-lt {NOW_SECONDS} ]")).count();
        assert!(count_guards(text) > 0 || count_guards(&guarded_crontab) == job_count);
        job_count
    };
    count_jobs(false) + count_jobs(true) > 0
}

/// The output loads.
fn verify_cronjob(text: &str) -> bool {
    let options =
        CronJobImportOptions { namespace: "default".into(), timezone: "UTC".into(), team: None };
    import_cronjobs(&create_source("cronjobs.yaml", text), &options)
        .is_ok_and(|import| !load_import(&import.yaml).jobs.is_empty())
}

/// A rejection has a diagnostic, and every loaded job has a plan and an empty diff against itself.
fn verify_job_file(text: &str) -> bool {
    let definitions = match load_definitions(&[create_source("jobs.yaml", text)], None) {
        Ok(definitions) => definitions,
        Err(problems) => {
            assert!(problems.iter().next().is_some_and(|problem| !problem.message.is_empty()));
            return false;
        }
    };
    definitions.collect_warnings(None, Timestamp::from_seconds(NOW_SECONDS));
    let mut planner = SchedulePlanner::default();
    for (job, spec) in &definitions.jobs {
        list_next_times(&planner.build_plan(job, &spec.timing).unwrap());
        assert!(diff_jobs(spec, spec).is_empty());
    }
    true
}

/// A valid calendar has dates, which do not depend on its line endings.
fn verify_calendar(text: &str) -> bool {
    let load_dates = |text: &str| {
        let sources = [
            create_source("jobs.yaml", "calendars: { days: days.ics }"),
            create_source("days.ics", text),
        ];
        load_definitions(&sources, None).ok()?.calendars.remove("days")
    };
    let Some(dates) = load_dates(text) else { return false };
    assert!(!dates.is_empty());
    assert_eq!(load_dates(&text.replace('\n', "\r\n")), Some(dates));
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    const MUTATION_COUNT: usize = 300;
    const FRAGMENTS: [&str; 24] = [
        "",
        "\n",
        "\r",
        " ",
        "\t",
        ":",
        ";",
        ",",
        "=",
        "*",
        "&",
        "%",
        "\\",
        "\"",
        "[",
        "-",
        "#",
        "0",
        "9",
        "99999999999",
        "é",
        "\0",
        "\u{a0}",
        "\u{feff}",
    ];

    /// Replaces one or two short ranges of `seed` with fragments.
    fn mutate_seed(seed: &str, rng: &mut fastrand::Rng) -> String {
        let mut text = seed.to_owned();
        for _ in 0..rng.u8(1..=2) {
            let start = text.floor_char_boundary(rng.usize(..=text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..3));
            text.replace_range(start..end, rng.choice(FRAGMENTS).unwrap());
        }
        text
    }

    #[test]
    fn accepts_seeds_and_preserves_invariants_under_mutation() {
        for ParserTarget { name, verify_input, list_seeds } in PARSER_TARGETS {
            let (seeds, mut rng) = (list_seeds(), fastrand::Rng::with_seed(1));
            seeds.iter().for_each(|seed| assert!(verify_input(seed), "{name} rejects {seed}"));
            let accepted_count = (0..MUTATION_COUNT)
                .filter(|index| {
                    let input = mutate_seed(seeds[index % seeds.len()], &mut rng);
                    std::panic::catch_unwind(|| verify_input(&input))
                        .unwrap_or_else(|_| panic!("{name} fails on {input:?}"))
                })
                .count();
            assert!(accepted_count >= 5, "{name} accepts only {accepted_count} mutated inputs");
        }
    }
}
