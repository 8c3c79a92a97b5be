//! Tests the commands that do not require a server.

use crate::{create_environment, get_project_root};

#[test]
fn next_prints_one_utc_time_per_line() {
    let environment = create_environment();
    let command = environment
        .build_command("next --timezone America/New_York --after 2019-03-09T12:00:00Z --count 2");
    assert_eq!(
        command.with_arg("0 2 * * *").assert_success(),
        "2019-03-10T07:00:00Z\n2019-03-11T06:00:00Z"
    );
    environment.build_command("next").with_arg("0 0 30 2 *").assert_error("never fires");
    environment
        .build_command("next @daily --timezone Mars/Olympus")
        .assert_error("not a time zone");
}

#[test]
fn rerun_without_selector_names_flags() {
    create_environment().build_command("rerun a").assert_error("a JOB or --team with --date");
}

#[test]
fn check_accepts_example_job_files() {
    let jobs = create_environment()
        .build_command("check")
        .with_arg(get_project_root().join("examples"))
        .read_json_rows();
    assert_eq!(jobs[0]["job"], "demo.hello");
}

#[test]
fn check_reports_diagnostics_for_every_file() {
    let environment = create_environment();
    environment.write_file("jobs/a.yaml", "jobs:\n  a: { shedule: '@daily' }\n");
    environment.write_file("jobs/more/b.yml", "jobs:\n  b:\n    schedule: 61 * * * *\n");
    environment
        .build_command("check jobs")
        .assert_error("jobs/a.yaml:2:8: unknown key `shedule`: did you mean `schedule`?");
    environment
        .build_command("check jobs")
        .assert_error("jobs/more/b.yml:3:15: invalid schedule `61 * * * *`");
}

#[test]
fn import_reports_skipped_lines_and_emits_valid_job_file() {
    let environment = create_environment();
    environment
        .write_file("crontab", "MAILTO=ops\n@reboot warm-cache\n5 4 * * sun backup --full\n");
    let output = environment
        .build_command("import crontab crontab")
        .with_env("TZ", "Europe/Berlin")
        .capture_output();
    assert!(output.status.success());
    let warnings = String::from_utf8(output.stderr).unwrap();
    assert!(
        warnings.contains("crontab:1: MAILTO") && warnings.contains("crontab:2: not imported"),
        "{warnings}"
    );

    environment.write_file("imported.yaml", output.stdout);
    let jobs = environment.build_command("check imported.yaml").read_json_rows();
    assert_eq!(jobs.len(), 1);
    assert_eq!([&jobs[0]["schedule"], &jobs[0]["timezone"]], ["5 4 * * sun", "Europe/Berlin"]);
}

#[test]
fn exits_successfully_on_broken_pipe() {
    let environment = create_environment();
    let pipe_wrapper = ["bash", "-c", r#"set -o pipefail; "$0" "$@" | head -1"#];
    let output = environment
        .build_wrapped_command(&pipe_wrapper, "next @hourly --count 1000000")
        .capture_output();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn suggests_remedy_when_server_is_unreachable() {
    create_environment()
        .build_command("jobs")
        .assert_error("start `stagger up`, or set STAGGER_URL");
}

#[test]
fn cutover_assigns_each_minute_to_exactly_one_scheduler() {
    let environment = create_environment();
    environment.write_file("crontab", "# comment\n@reboot warm\n* * * * * echo ran\\%\n");
    let build_import_command = |arguments: &str| {
        environment.build_command(&format!("import crontab --timezone UTC {arguments}"))
    };
    let check_stagger_launches = |yaml: String| {
        environment.write_file("jobs.yaml", yaml);
        let launches = environment
            .build_command("forecast jobs.yaml --from 2099-01-01T00:00 --days 1 --launches")
            .read_json_rows();
        ["00:09", "00:10"].map(|minute| {
            launches.iter().any(|row| row["scheduled_at"] == format!("2099-01-01T{minute}:00Z"))
        })
    };
    let check_cron_executions = |file: &str| {
        let lines = environment.read_lines(file);
        assert_eq!(lines[..2], ["# comment", "@reboot warm"]);
        let command = lines[2].strip_prefix("* * * * * ").unwrap().replace("\\%", "%");
        ["00:09:01", "00:10:00"].map(|time| {
            let script = command.replace("/bin/date", &format!("/bin/date -d 2099-01-01T{time}Z"));
            std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout
                == b"ran%\n"
        })
    };
    assert_eq!(
        check_stagger_launches(
            build_import_command("crontab --take-over 2099-01-01T00:10 --for-cron leaving")
                .assert_success()
        ),
        [false, true]
    );
    assert_eq!(check_cron_executions("leaving"), [true, false]);
    build_import_command("leaving --hand-back 2099-01-01T00:20 --for-cron x")
        .assert_error("before the --take-over time");
    assert_eq!(
        check_stagger_launches(
            build_import_command("crontab --hand-back 2099-01-01T00:10 --for-cron back")
                .assert_success()
        ),
        [true, false]
    );
    assert_eq!(check_cron_executions("back"), [false, true]);
    assert_eq!(
        build_import_command("back").assert_success(),
        build_import_command("crontab").assert_success()
    );
    build_import_command("crontab --take-over 2020-01-01T00:10 --for-cron x")
        .assert_error("is in the past");
}

#[test]
fn accepts_mixed_case_calendar_extension() {
    let environment = create_environment();
    environment.write_file("jobs/Days.Ics", "BEGIN:VEVENT\nDTSTART:20990101\nEND:VEVENT\n");
    environment.write_file(
        "jobs/a.yaml",
        "calendars: { off: Days.Ics }\njobs: { a: { schedule: '@daily', except: off } }",
    );
    environment.build_command("check jobs").assert_success();
}

#[test]
fn check_counts_excepted_weekdays() {
    let environment = create_environment();
    // Every January has exactly one first Monday and one first Saturday.
    environment.write_file(
        "days.ics",
        "BEGIN:VEVENT\nDTSTART:20240101\nRRULE:FREQ=YEARLY;BYMONTH=1;BYDAY=1MO,1SA\nEND:VEVENT\n",
    );
    environment.write_file("jobs.yaml", "calendars: { off: days.ics }");
    let output = environment.build_command("check jobs.yaml").capture_output();
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(messages.contains("calendar `off` excepts 1 weekday in 20"), "{messages}");
}

#[test]
fn import_warns_about_empty_input() {
    let environment = create_environment();
    environment.write_file("cronjobs.yaml", "\n");
    let output = environment.build_command("import kubernetes cronjobs.yaml").capture_output();
    let messages = String::from_utf8(output.stderr).unwrap();
    assert!(messages.contains("input file cronjobs.yaml is empty"), "{messages}");
}
