use expect_test::expect;
use stagger_jobfile::{JobFileDefinitions, SourceFile, diff_jobs, load_definitions, read_text};
use stagger_model::{CatchupPolicy, TaskCommand};

use crate::{build_editor_variants, encode_utf16, get_first_process, load_jobs};

const JOB_FILE: &str = r#"defaults: { timezone: Europe/Berlin, env: { STAGE: prod } }
jobs:
  sales.nightly: &nightly
    schedule: ["@daily", 0 12 * * sat]
    spread: 2h
    catchup: latest
    run: [python, load.py, 1.10]
    env: { DRY: no }
    timeout: 1h30m
  sales.copy:
    <<: *nightly
    timezone: UTC
  ops.tick: { schedule: "* * * * * *" }
"#;

#[test]
fn applies_defaults_and_merge_keys_and_preserves_scalar_text() {
    let jobs = load_jobs(JOB_FILE).unwrap();
    let [(_, nightly), (_, copy), (_, tick)] = &jobs[..] else { panic!("{jobs:?}") };
    assert_eq!(
        (nightly.timing.get_timezone(), copy.timing.get_timezone()),
        ("Europe/Berlin", "UTC")
    );
    assert_eq!(
        (copy.catchup, &copy.pipeline, &tick.pipeline),
        (CatchupPolicy::Latest, &nightly.pipeline, &None)
    );
    let task = get_first_process(nightly);
    assert_eq!(task.run, TaskCommand::Argv(["python", "load.py", "1.10"].map(Into::into).into()));
    assert_eq!(
        task.env,
        [("DRY", "no"), ("STAGE", "prod")].map(|(name, value)| (name.into(), value.into())).into()
    );
}

#[test]
fn ignores_editor_formatting_and_keyword_case() {
    let mixed_case = JOB_FILE.replace("latest", "Latest").replace("Europe/Berlin", "europe/berlin");
    for text in build_editor_variants(JOB_FILE).into_iter().chain([mixed_case]) {
        assert_eq!(load_jobs(&text), load_jobs(JOB_FILE), "{text:?}");
    }
}

#[test]
fn reports_all_diagnostics_with_position_cause_and_remedy() {
    let text = r#"job: {}
jobs:
  a b: {}
  typo: { Schedule: "@daily", command: x, on_message: { colour: red } }
  imageless: { run: x, kubernetes: {} }
  values:
    schedule: 0 0 31 2 *
    timezone: CEST
    spread: 90
    overlap: forbid
    run: []
    env: { STAGGER_JOB: x, EMPTY: }
  idle: { timeout: 1m }
  idle: {}
"#;
    expect![[r#"
        15 problems:
        jobs.yaml:1:1: unknown key `job`: did you mean `jobs`?
        jobs.yaml:3:3: invalid job name: name `a b` contains invalid character ' ': use letters, digits, `-` and `_`, with dots between parts
        jobs.yaml:4:11: unknown key `Schedule`: did you mean `schedule`?
        jobs.yaml:4:31: unknown key `command`: did you mean `run`?
        jobs.yaml:4:57: unknown key `colour`: use one of subject, signed, shared
        jobs.yaml:5:3: `kubernetes` is missing the required key `image`
        jobs.yaml:7:15: invalid schedule `0 0 31 2 *`: the expression never fires, because its day fields match no date in its months: choose a day that exists, or write `L` for the last day of the month
        jobs.yaml:8:15: `CEST` is not a time zone: use an IANA name, such as Europe/Berlin
        jobs.yaml:9:13: `spread` is invalid: `90` is not a valid duration: use a number and a unit, as in 30s, 15m, 2h or 1d, or `auto`
        jobs.yaml:10:14: `overlap` is invalid: `forbid` is not one of queue, skip, allow, replace
        jobs.yaml:11:10: `run` is invalid: the list is empty; expected a program and its arguments
        jobs.yaml:12:12: variable `STAGGER_JOB` is reserved by Stagger: use another name
        jobs.yaml:12:33: `EMPTY` is empty: expected a scalar, quoted if it is empty or starts with a symbol
        jobs.yaml:13:11: `timeout` has no effect in a job without `run`: add `run`, or remove the key
        jobs.yaml:14:3: `idle` is a duplicate of the key on line 13: remove or rename one key
    "#]].assert_eq(&load_jobs(text).unwrap_err());
}

#[test]
fn reports_yaml_syntax_errors_with_remedy() {
    let texts = [
        "jobs:\n  a:\n    schedule: */5 * * * *\n",
        "jobs:\n  a:\n    schedule: @daily\n",
        "jobs:\n\ta: {}\n",
        "0 * * * * ls\n",
    ];
    expect![[r#"
        1 problem:
        jobs.yaml:3:15: invalid YAML (while parsing node, found unknown anchor): quote a schedule that starts with `*`, `@` or `?`, such as "*/5 * * * *"
        1 problem:
        jobs.yaml:3:15: invalid YAML (unexpected character: `@'): quote a schedule that starts with `*`, `@` or `?`, such as "*/5 * * * *"
        1 problem:
        jobs.yaml:2:2: invalid YAML (tabs disallowed within this context (block indentation)): indent with spaces, not tabs
        1 problem:
        jobs.yaml:1:1: not a job file: the YAML document is text, expected a map with a top-level `jobs:` key
    "#]].assert_eq(&texts.map(|text| load_jobs(text).unwrap_err()).concat());
}

#[test]
fn rejects_input_that_exceeds_limits() {
    let nested = format!("jobs: {}{}", "[".repeat(40), "]".repeat(40));
    let exponential_aliases: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9)))
        .collect();
    let texts = [nested, format!("a0: &a0 lol\n{exponential_aliases}")];
    expect![[r#"
        1 problem:
        jobs.yaml:1:39: the YAML nesting depth is 33, which exceeds the limit of 32 levels: remove nested lists or maps
        1 problem:
        jobs.yaml:9:30: the file is at least 615209401 bytes after alias expansion, which exceeds the limit of 536870912 bytes: use fewer aliases
    "#]]
    .assert_eq(&texts.map(|text| load_jobs(&text).unwrap_err()).concat());
}

#[test]
fn rejects_task_that_exceeds_size_limit() {
    let text = format!("jobs: {{ a: {{ run: {} }} }}", "x".repeat(200_000));
    let error = load_jobs(&text).unwrap_err();
    // The message also lists the key of every executor.
    assert!(
        error.contains("jobs.yaml:1:9: the total size of `run`, `env`, `stdin` and "),
        "{error}"
    );
    assert!(error.ends_with(" exceeds 128 KiB: move data to a file on the worker\n"), "{error}");
}

#[test]
fn reports_in_range_line_numbers_for_corrupted_files() {
    let (mut rng, mut rejected_count) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..3_000 {
        let mut text: Vec<char> = JOB_FILE.chars().collect();
        for _ in 0..rng.u8(1..4) {
            let index = rng.usize(..text.len());
            text[index] = rng
                .choice(['\n', ' ', ':', '*', '&', '"', '[', '}', '-', '#', '!', '\t', 'é', '\0'])
                .unwrap();
        }
        let text: String = text.into_iter().collect();
        let Err(problems) = load_jobs(&text) else { continue };
        for problem in problems.lines().skip(1) {
            let line: usize = problem.split(':').nth(1).unwrap().parse().unwrap();
            assert!((1..=text.lines().count() + 1).contains(&line), "{problem} in {text:?}");
        }
        rejected_count += 1;
    }
    assert!(rejected_count > 1_000, "only {rejected_count} corrupted files were rejected");
}

#[test]
fn lists_changed_keys_and_redacts_secret_values() {
    let jobs = load_jobs("jobs: { old: { run: a, env: { KEY: one } }, new: { run: b, env: { KEY: two }, spread: 90s } }").unwrap();
    let changes = diff_jobs(&jobs[0].1, &jobs[1].1);
    let lines = changes
        .iter()
        .map(|change| format!("{}: {:?} -> {:?}\n", change.key, change.from, change.to));
    expect![[r#"
        env.KEY: Some("(hidden)") -> Some("(hidden)")
        run: Some("a") -> Some("b")
        spread: None -> Some("1m30s")
    "#]]
    .assert_eq(&lines.collect::<String>());
}

fn load_file(text: &str) -> JobFileDefinitions {
    load_definitions(&[SourceFile { path: "jobs.yaml".into(), text: text.into() }], None).unwrap()
}

#[test]
fn applies_defaults_without_jobs_to_every_document() {
    let definitions = load_file(
        "jobs: { sales.a: }
---
defaults: { timezone: Asia/Tokyo }
pools: { db: 1 }
---
defaults: { catchup: latest }
jobs: { sales.b: }",
    );
    let settings =
        definitions.jobs.iter().map(|(_, spec)| (spec.timing.get_timezone(), spec.catchup));
    assert_eq!(
        Vec::from_iter(settings),
        [("Asia/Tokyo", CatchupPolicy::All), ("Asia/Tokyo", CatchupPolicy::Latest)]
    );
    assert_eq!(definitions.pools[0].spec.team.to_string(), "sales");
}

#[test]
fn warns_about_defaults_that_apply_to_only_some_jobs() {
    let text = "defaults: { timezone: Asia/Tokyo }\njobs: { a: }\n---\njobs: { b: }\n";
    let definitions = load_file(text);
    assert_eq!(definitions.jobs[1].1.timing.get_timezone(), "UTC");
    expect!["the `defaults` at jobs.yaml:1 do not apply to the `jobs` on line 4, which are in another YAML document: to share them, move them to a document without `jobs`, or else add `defaults: {}` beside those jobs"].assert_eq(&definitions.file_warnings.concat());
    assert!(load_file(&format!("{text}defaults: {{}}")).file_warnings.is_empty());
}

#[test]
fn reports_misplaced_defaults_anchors_and_retry_delay() {
    let texts = [
        "defaults: { retries: 1 }",
        "defaults: { retries: 1 }\n---\ndefaults: { retries: 2 }\n---\njobs:",
        "common: &common { retries: 1 }\njobs:",
        "x-common: &common { retries: 1 }\n---\njobs: { a: *common }",
        "x-common: {}\nservices: {}",
        "jobs: { a: { run: x, retry_delay: 5m } }",
    ];
    expect![[r#"
        1 problem:
        jobs.yaml:1:1: `defaults` has no effect, because it applies only to this file, which has no `jobs`: move it to the file with the jobs
        1 problem:
        jobs.yaml:3:1: the `defaults` on line 1 already apply to the whole file: merge the two sections, or move this one to a YAML document with `jobs`
        1 problem:
        jobs.yaml:1:1: unknown key `common`: use one of defaults, pools, calendars, jobs, or `x-common` if it only holds YAML anchors
        1 problem:
        jobs.yaml:3:12: invalid YAML (while parsing node, found unknown anchor): define the anchor earlier in the same YAML document, for example under a top-level `x-` key
        1 problem:
        jobs.yaml:2:1: unknown key `services`, so the file is not a job file: add a top-level `jobs:` key, or move job files to a separate directory
        1 problem:
        jobs.yaml:1:22: unknown key `retry_delay`: for a fixed delay, write `backoff: { min: 5m, max: 5m }`
    "#]].assert_eq(&texts.map(|text| load_jobs(text).unwrap_err()).concat());
}

#[test]
fn ignores_extension_keys_that_hold_anchors() {
    assert_eq!(
        load_jobs("x-common: &common { retries: 2 }\njobs: { a: { <<: *common, run: date } }")
            .unwrap(),
        load_jobs("jobs: { a: { retries: 2, run: date } }").unwrap()
    );
    assert!(load_file("x-common: &common { retries: 2 }").is_blank);
}

#[test]
fn decodes_text_and_rejects_invalid_or_oversized_input() {
    let utf16 = encode_utf16("a\né");
    assert_eq!(read_text(&utf16[..], 8).unwrap(), "a\né");
    let errors = [read_text(&utf16[..], 7), read_text(&b"a\ncaf\xe9\n"[..], 8)];
    expect![[r#"
        the file exceeds the limit of 7 bytes: split the file
        line 2 is not valid UTF-8: convert the file to UTF-8
    "#]]
    .assert_eq(&errors.map(|result| format!("{}\n", result.unwrap_err())).concat());
}

#[test]
fn warns_about_extension_key_under_jobs_or_without_anchor() {
    let text = "x-defaults: { retries: 2 }\nx-shared:\n  env: &env { A: b }\njobs:\n  x-base: &base { run: date }\n  a: { <<: *base, env: *env }";
    expect![[r#"
        `x-base` at jobs.yaml:5 is a job, because it is under `jobs`: if it only holds YAML anchors, move it to the top level
        `x-defaults` at jobs.yaml:1 has no effect, because it defines no YAML anchor: add an anchor and an alias, or move its keys to `defaults`"#]]
    .assert_eq(&load_file(text).collect_warnings(None, Default::default()).join("\n"));
}
