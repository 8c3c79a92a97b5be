use std::assert_matches;
use std::path::Path;

use expect_test::expect;
use stagger_jobfile::ImportOutput;
use stagger_jobfile::crontab::{self, CrontabImportOptions};
use stagger_model::TaskCommand;

use crate::{build_editor_variants, get_first_process, load_jobs};

const CRONTAB: &str = r#"# nightly work
SHELL=/bin/bash
MAILTO=ops
GREETING = "hello there"
5 4 * * sun   cd /srv && ./backup.sh --to /mnt/$(date +\%F)
CRON_TZ=Asia/Tokyo
~ 9 * * *     mail -s report team%first line%second line
@reboot       warm-cache
@hourly       sync-mirror
@hourly       sync-mirror
0 0 30 2 *    never
"#;

fn import_crontab(text: &str, has_user_column: bool) -> ImportOutput {
    let (host, timezone) = ("db1".into(), "Europe/Berlin".into());
    crontab::import_crontab(
        text,
        &CrontabImportOptions {
            has_user_column,
            user: Some("etl".into()),
            host,
            timezone,
            team: "cron".parse().unwrap(),
            cutover: None,
        },
    )
    .0
}

#[test]
fn imports_crontab_with_equivalent_behavior() {
    let ImportOutput { yaml, notes } = import_crontab(CRONTAB, false);
    assert_eq!(load_jobs(&yaml).unwrap().len(), 4);
    let notes: String =
        notes.iter().map(|(line, note)| format!("# line {line}: {note}\n")).collect();
    expect![[r##"
        # line 3: MAILTO is not imported: Stagger does not send mail; `stagger logs` shows the output
        # line 8: not imported: the macro `@reboot` is not supported: start the command from the host's service manager
        # line 11: not imported: the expression never fires, because its day fields match no date in its months: choose a day that exists, or write `L` for the last day of the month
        defaults:
          timezone: Europe/Berlin
          catchup: none
          overlap: allow
          max_backlog: 1
          worker:
            host: db1
          dir: "~"
          background_timeout: none
        jobs:
          cron.backup-df0117:
            schedule: 5 4 * * sun
            run: cd /srv && ./backup.sh --to /mnt/$(date +%F)
            user: etl
            shell: /bin/bash
            env:
              GREETING: hello there
              SHELL: /bin/bash
          cron.mail-report-team-688ea8:
            schedule: ~ 9 * * *
            timezone: Asia/Tokyo
            run: mail -s report team
            stdin: |
              first line
              second line
            user: etl
            shell: /bin/bash
            env:
              GREETING: hello there
              SHELL: /bin/bash
          cron.sync-mirror-56a9d5:
            schedule: "@hourly"
            timezone: Asia/Tokyo
            run: sync-mirror
            user: etl
            shell: /bin/bash
            env:
              GREETING: hello there
              SHELL: /bin/bash
          cron.sync-mirror-56a9d5-2:
            schedule: "@hourly"
            timezone: Asia/Tokyo
            run: sync-mirror
            user: etl
            shell: /bin/bash
            env:
              GREETING: hello there
              SHELL: /bin/bash
    "##]].assert_eq(&(notes + &yaml));
}

#[test]
fn reads_user_column_of_system_crontab() {
    let jobs =
        load_jobs(&import_crontab("17 *\t* * *\troot\trun-parts /etc/cron.hourly", true).yaml)
            .unwrap();
    let task = get_first_process(&jobs[0].1);
    assert_eq!(
        (task.user.as_deref(), task.run.to_string()),
        (Some("root"), "run-parts /etc/cron.hourly".into())
    );
}

#[test]
fn ignores_line_endings_bom_and_trailing_whitespace() {
    let without_stdin = CRONTAB.replace("%first line%second line", "");
    for text in build_editor_variants(&without_stdin) {
        assert_eq!(
            import_crontab(&text, false).yaml,
            import_crontab(&without_stdin, false).yaml,
            "{text:?}"
        );
    }
}

#[test]
fn preserves_job_name_when_schedule_or_other_lines_change() {
    let get_last_job_name =
        |text| load_jobs(&import_crontab(text, false).yaml).unwrap().pop().unwrap().0;
    assert_eq!(
        get_last_job_name("0 1 * * * backup"),
        get_last_job_name("@daily other\n30 2 * * * backup")
    );
}

#[test]
fn round_trips_random_commands_through_yaml() {
    let fragments = [
        "a", " ", ": ", " #", "'", "\"", "{", "[", "*", "&", "!", "|", ">", "~", "null", "1.0",
        "\\n", "\t", "é", "\u{85}", "\u{7}", "`",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..2_000 {
        let command: String = (0..rng.u8(1..6)).map(|_| rng.choice(fragments).unwrap()).collect();
        // A leading `*` is a sixth schedule field, and a leading `#` leaves no command.
        let command =
            command.trim_start_matches(|c: char| "*#".contains(c) || c.is_whitespace()).trim_end();
        let jobs = load_jobs(&import_crontab(&format!("@daily {command}"), false).yaml).unwrap();
        let programs: Vec<_> =
            jobs.iter().map(|(_, spec)| get_first_process(spec).run.clone()).collect();
        let expected = format!("{command}{}", if command.ends_with('&') { " wait" } else { "" });
        assert_eq!(
            programs,
            Vec::from_iter((!command.is_empty()).then(|| TaskCommand::Script(expected.into())))
        );
    }
}

/// Reads the crontabs from the directory in `STAGGER_CORPUS`. Skipped if the variable is unset.
#[test]
fn imports_corpus_crontabs_as_valid_job_files() {
    let Some(corpus) = std::env::var_os("STAGGER_CORPUS") else { return };
    let read_corpus_file = |file: &str| {
        std::fs::read_to_string(Path::new(&corpus).join("crontabs").join(file)).unwrap()
    };
    let table = read_corpus_file("expected.tsv");
    assert!(table.lines().count() > 21);
    for row in table.lines().skip(1) {
        let [file, _, schedules] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let ImportOutput { yaml, notes } =
            import_crontab(&read_corpus_file(file), file.starts_with("system/"));
        let (reboots, expected_schedules): (Vec<_>, Vec<_>) =
            schedules.split_terminator('|').partition(|&schedule| schedule == "@reboot");
        let imported_schedules: Vec<_> = load_jobs(&yaml)
            .unwrap()
            .iter()
            .filter_map(|(_, spec)| spec.timing.format_schedules())
            .collect();
        assert_eq!(imported_schedules, expected_schedules, "{file}");
        assert_eq!(
            notes.iter().filter(|(_, note)| note.contains("@reboot")).count(),
            reboots.len(),
            "{file}"
        );
    }
}

#[test]
fn reports_cr_line_endings() {
    let text = CRONTAB.replace('\n', "\r");
    for text in [text.clone() + "\n", text] {
        assert!(import_crontab(&text, false).notes[0].1.contains("CR line endings"));
    }
}

#[test]
fn disables_background_timeout_and_waits_for_trailing_background_command() {
    let yaml = import_crontab("@daily (sleep 1; date) &", false).yaml;
    assert!(yaml.contains("(sleep 1; date) & wait"));
    let jobs = load_jobs(&yaml).unwrap();
    let timeouts: Vec<_> =
        jobs.iter().map(|(_, spec)| get_first_process(spec).timeouts.background).collect();
    assert_eq!(timeouts, [None]);
}

/// Returns the number of jobs and the notes for each of `lines`.
fn format_line_imports(lines: &[&str], has_user_column: bool) -> String {
    let format_import = |line: &&str| {
        let ImportOutput { yaml, notes } = import_crontab(line, has_user_column);
        let notes: String = notes.iter().map(|(_, note)| format!(", {note}")).collect();
        format!("{}{notes}\n", load_jobs(&yaml).unwrap().len())
    };
    lines.iter().map(format_import).collect()
}

#[test]
fn reports_user_column_in_user_crontab() {
    let lines = ["30 8 * * * www-data /usr/bin/php task.php", "@daily deploy cd /srv && make"];
    expect![[r#"
        0, not imported: the command starts with the user name `www-data`: pass --system for a crontab with a user column
        1, `deploy` is imported as a program: if it is a user name, pass --system
    "#]].assert_eq(&format_line_imports(&lines, false));
    let lines = [
        "@daily python3.12 /srv/a.py",
        "@daily rsync /a /b",
        "@daily certbot renew",
        "@daily 7z a b",
        "0 0 L * * root -b",
    ];
    assert_eq!(format_line_imports(&lines, false), "1\n".repeat(lines.len()));
}

#[test]
fn reports_missing_user_column_in_system_crontab() {
    let lines =
        ["30 8 * * * /usr/bin/php task.php", "@daily cd /srv && make", "@daily backup --full"];
    expect![[r#"
        0, not imported: the user column has `/usr/bin/php`, which is a command: omit --system for a crontab without a user column
        0, not imported: the user column has `cd`, which is a command: omit --system for a crontab without a user column
        0, not imported: the user column has `backup`, which is a command: omit --system for a crontab without a user column
    "#]].assert_eq(&format_line_imports(&lines, true));
    let lines = ["@daily backup /srv/a.sh", "@daily node node a.js", "@daily first.last date"];
    assert_eq!(format_line_imports(&lines, true), "1\n".repeat(lines.len()));
}

#[test]
fn warns_about_service_account_as_program_and_program_as_user() {
    expect![[r#"
        1, `postgres` is imported as a program: if it is a user name, pass --system
        1
    "#]]
    .assert_eq(&format_line_imports(
        &["@daily postgres pg_dump sales", "@daily postgres -D /db"],
        false,
    ));
    let lines = [
        "@daily docker exec db x",
        "@daily certbot renew",
        "@daily git /srv/gc.sh",
        "@daily postgres pg_dump sales",
    ];
    expect![[r#"
        1, `docker` is imported as a user: if it is a program, omit --system
        1, `certbot` is imported as a user: if it is a program, omit --system
        1
        1
    "#]]
    .assert_eq(&format_line_imports(&lines, true));
}

#[test]
fn rejects_extra_schedule_fields_and_anacron_entries() {
    for (line, expected) in [
        ("0 */5 * * * * root task", "another schedule field"),
        ("0 0 9 * * Mon-Fri task", "another schedule field"),
        ("0 0 9 * * 1,5L task", "another schedule field"),
        ("0 0 12 * * ? 2027 task", "another schedule field"),
        ("0 12 * * * 2027 task", "another schedule field"),
        ("1\t5\tcron.daily\trun-parts /etc/cron.daily", "anacrontab"),
        ("@monthly 15 cron.monthly run-parts /etc/cron.monthly", "anacrontab"),
    ] {
        for has_user_column in [false, true] {
            let result = format_line_imports(&[line], has_user_column);
            assert!(
                result.starts_with("0, not imported") && result.contains(expected),
                "{line}: {result}"
            );
        }
    }
}

#[test]
fn omits_job_that_would_not_load() {
    let ImportOutput { yaml, notes } =
        import_crontab(&format!("@daily date\n@daily {}", "x".repeat(200_000)), false);
    assert_eq!(load_jobs(&yaml).unwrap().len(), 1);
    assert_matches!(&notes[..], [(2, note)] if note.contains("exceeds 128 KiB"));
}

#[test]
fn keeps_assignments_literal() {
    let output = import_crontab("SHELL=/opt/my tools/sh\nA=$(HOME)\n@hourly work\n", false);
    assert!(output.yaml.contains("A: $$(HOME)"), "{}", output.yaml);
    assert!(output.yaml.contains("'/opt/my tools/sh'"), "{}", output.yaml);
}
