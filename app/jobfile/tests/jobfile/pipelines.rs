use expect_test::expect;
use stagger_jobfile::{SourceFile, diff_jobs};

use crate::{format_warnings, load_jobs};

/// Formats every setting of the first job in `text`, as its diff against an empty job.
fn format_settings(text: &str) -> String {
    let jobs = load_jobs(&format!("{text}\n---\njobs: {{ empty: }}")).unwrap();
    let changes = diff_jobs(&jobs[jobs.len() - 1].1, &jobs[0].1);
    changes
        .iter()
        .map(|change| format!("{}: {}\n", change.key, change.to.as_deref().unwrap_or_default()))
        .collect()
}

#[test]
fn parses_all_keys_and_inherits_job_level_task_keys() {
    expect![[r#"
        deadline: 6h
        end: 2027-12-31T22:59:59Z
        except: 2027-05-31, 2027-12-24
        max_parallel: 4
        notify: (hidden)
        on_message: files.* (unsigned)
        params.region: eu
        priority: -1
        schedule: @daily
        shift: earlier
        start: 2026-12-31T23:00:00Z
        tasks.list.backoff: 1s, 10m, 500ms
        tasks.list.retries: 3
        tasks.list.run: ./list
        tasks.load.backoff: 1s, 10m, 500ms
        tasks.load.for_each: list.file
        tasks.load.needs: list
        tasks.load.pool: db
        tasks.load.run: ./load
        tasks.load.secrets.KEY: file key
        tasks.load.slots: 2
        tasks.prune.backoff: 1s, 10m, 500ms
        tasks.prune.expected: 5m
        tasks.prune.needs: load
        tasks.prune.retries: 3
        tasks.prune.run: ./prune
        tasks.prune.when: always
        tasks.wait.after: previous, ops.gc/main, ops.dump (latest)
        tasks.wait.backoff: 1s, 10m, 500ms
        tasks.wait.poll: 1m
        tasks.wait.retries: 3
        tasks.wait.run: ./ready
        timezone: Europe/Berlin
    "#]].assert_eq(&format_settings(
        r#"
calendars: { holidays: [2027-12-24] }
pools: { db: { slots: 8, rate: 5/s, retry_budget: 20% } }
jobs:
  sales.nightly:
    schedule: "@daily"
    timezone: Europe/Berlin
    start: 2027-01-01
    end: 2027-12-31
    except: [holidays, 2027-05-31]
    shift: earlier
    on_message: { subject: files.*, signed: false }
    deadline: 6h
    notify: [https://hooks.slack.com/services/T0, { url: "http://127.0.0.1/x", on: failure }]
    params: { region: eu }
    max_parallel: 4
    priority: -1
    tasks:
      load: { run: ./load, for_each: list.file, pool: db, slots: 2, secrets: { KEY: { file: key } }, retries: 0 }
      list: ./list
      prune: { run: ./prune, needs: load, when: always, expected: 5m }
      wait: { run: ./ready, poll: 1m, after: [previous, ops.gc/main, { job: ops.dump, latest: true }] }
    retries: 3
    backoff: { base: 1s, min: 500ms }
"#,
    ));
}

#[test]
fn reports_errors_in_graphs_pools_and_calendars() {
    let texts = [
        "jobs: { a: { run: x, tasks: { x: { needs: z }, y: { needs: x }, z: { needs: [y] } } } }",
        "jobs: { a: { tasks: { extract: x, load: { run: x, needs: extrct }, lazy: {}, a.b: x } } }",
        "jobs: { a: { run: x, tasks: { b: y } }, b: { run: x, when: failure, for_each: [1, 1] }, c: { run: x, for_each: eu } }",
        "defaults: { schedule: '@daily', run: x }\njobs: { a: { after: b }, b: { after: c/main }, c: { after: a } }",
        "jobs: { a: { run: x, after: [b, c/nope] }, b: { run: x }, c: { run: x, schedule: '@daily' } }",
        "pools: { p: { slots: 0 }, q: { rate: 5 }, r: { slots: 1, retry_budget: 0.1 }, s: { slot: 1 } }",
        "pools: { p: 2 }\njobs: { a: { run: x, pool: p, slots: 3 } }",
        "calendars: { days: [2027-02-30] }\njobs: { a: { schedule: '@daily', except: dais }, b: { shift: later } }",
        "jobs: { a: { schedule: '@daily', spread: 12h, deadline: 1s }, b: { schedule: '@daily', start: 2027-02-01, end: 2027-01-01 } }",
        "jobs: { a: { on_message: stagger.launch.b }, b: { on_message: '>' }, c: { notify: 'ftp://x' }, d: { run: x, secrets: { A: hunter2 } } }",
    ];
    let problems = texts.map(|text| {
        load_jobs(text)
            .unwrap_err()
            .lines()
            .skip(1)
            .map(|line| format!("{line}\n"))
            .collect::<String>()
    });
    expect![[r#"
        jobs.yaml:1:31: `needs` forms a cycle, x -> z -> y -> x: remove one dependency
        jobs.yaml:1:58: the job has no task `extrct`: did you mean `extract`?
        jobs.yaml:1:68: task `lazy` is missing the required key `run`
        jobs.yaml:1:78: invalid task name `a.b`: use 1 to 64 letters, digits, `-` and `_`, with no leading `-`
        jobs.yaml:1:14: the job-level `run` of job `a` is unused, because every task has its own `run`: move the command to a task, or remove the key
        jobs.yaml:1:41: task `main` has `when: failure` and no `needs`, so the task never runs: add `needs`
        jobs.yaml:1:83: duplicate item `1` in `for_each`: remove the duplicate
        jobs.yaml:1:112: `for_each` has the invalid value `eu`: expected an integer from 0 to 1000000, a list, or TASK.KEY for the output values of a task
        jobs.yaml:2:21: `after` forms a cycle, a -> b -> c -> a: remove one dependency
        jobs.yaml:1:29: `c` has no task `nope`: use one of main
        jobs.yaml:1:29: upstream job `b` must have a schedule and a task to be referenced by `after`
        jobs.yaml:1:22: `slots` has the invalid value `0`: expected an integer from 1 to 1000000
        jobs.yaml:1:38: `rate` has the invalid value `5`: expected COUNT/DURATION, such as 5/s or 1/10m
        jobs.yaml:1:72: `retry_budget` has the invalid value `0.1`: expected an integer percentage, such as 10%, or `none`
        jobs.yaml:1:84: unknown key `slot`: did you mean `slots`?
        jobs.yaml:2:28: the task requires 3 slots but pool `p` allows at most 2, so task `main` can never start: reduce the task's `slots`, or increase the pool's limit
        jobs.yaml:1:21: `days` has the invalid value `2027-02-30`: expected a date, such as 2027-05-31, or the name of an .ics file
        jobs.yaml:2:42: `dais` is neither a date, such as 2027-05-31, nor a name defined under `calendars`: did you mean `days`?
        jobs.yaml:2:55: `shift` has no effect in a job without `except`: add `except`, or remove the key
        jobs.yaml:1:9: `spread` delays the launch by 6h6m11s, so the job always misses its `deadline` of 1s: reduce `spread`
        jobs.yaml:1:112: `end` (2027-01-01T23:59:59Z) is before `start` (2027-02-01T00:00:00Z), so the job never launches: correct `start` or `end`
        jobs.yaml:1:26: `on_message` has the invalid value `stagger.launch.b`: the subject is reserved by Stagger or NATS; use another subject, or `after` to depend on a job
        jobs.yaml:1:63: `on_message` has the invalid value `>`: expected a NATS subject that does not start with a wildcard, such as files.arrived.*
        jobs.yaml:1:83: `notify` is invalid: expected an http or https URL
        jobs.yaml:1:123: `A` is invalid: expected a secret source on the worker, such as { file: /run/secrets/db } or { env: DB_PASSWORD }
    "#]].assert_eq(&problems.concat());
}

#[test]
fn rejects_link_local_webhook_url() {
    for host in ["169.254.0.1", "0xa9fe0001", "[fe80::1]", "[::ffff:169.254.0.1]"] {
        assert!(
            load_jobs(&format!("jobs: {{ a: {{ notify: 'http://{host}/' }} }}"))
                .unwrap_err()
                .contains("link-local")
        );
    }
}

#[test]
fn sorts_dependency_chain_of_maximum_length() {
    let tasks: String =
        (1..10_000).map(|task| format!("      t{task}: {{ needs: t{} }}\n", task + 1)).collect();
    let jobs =
        load_jobs(&format!("jobs:\n  a:\n    run: x\n    tasks:\n{tasks}      t10000:\n")).unwrap();
    assert_eq!(jobs[0].1.pipeline.as_ref().unwrap().tasks[0].name.as_str(), "t10000");
}

#[test]
fn warns_about_variables_that_are_not_expanded() {
    let text = r#"
defaults: { env: { PATH: "/opt/bin:$PATH" } }
jobs:
  list: { run: [echo, $STAGGER_DATE, $(STAGGER_DAET)], check_done: [bash, done.sh, "${DAY}"] }
  directory: { run: date, dir: /data/$region, env: { region: eu } }
  pod: { kubernetes: python, env: { PYTHONPATH: "/opt:$(PYTHONPATH)" } }
  correct:
    params: { run-mode: full }
    env: { HASH: $2b$10$N9qo8uLO, PRICE: $5, DAY: $(STAGGER_DATE), TEXT: $$(STAGGER_X) }
    tasks:
      first: { run: [bash, -ec, echo $HOME $(date)], check_done: [awk, "{ print $NF }"] }
      second: { run: [echo, $(STAGGER_OUTPUT_FIRST_ROWS), $(STAGGER_PARAM_RUN_MODE)], needs: first }
      third: echo $HOME
"#;
    expect![[r#"
        list/main: no shell expands `$PATH` in `env.PATH`: write `$(PATH)`
        list/main: no shell expands `$STAGGER_DATE` in `run`: write `$(STAGGER_DATE)`
        list/main: `$(STAGGER_DAET)` in `run` is not a variable that Stagger sets for the task: correct the name
        list/main: no shell expands `$DAY` in `check_done`: write `$(DAY)`
        directory/main: no shell expands `$region` in `dir`: write `$(region)`
        pod/main: Kubernetes cannot expand `$(PYTHONPATH)` in `env.PYTHONPATH` to the value from the image: write the whole value"#]]
    .assert_eq(&format_warnings(text));
}

#[test]
fn warns_about_shell_syntax_without_printing_env_value() {
    let text = r#"
jobs:
  a:
    run: date
    dir: /data/$(date +%F)
    env: { A: x7$KQ9ZP2, B: "${X:-a}", C: $(stagger_date), D: $(hostname), E: $$(date +%F), F: $(http_proxy) }
"#;
    expect![[r#"
        a/main: no shell expands the `$` in `env.A`: if it starts a variable, write `$(NAME)`
        a/main: no shell expands the `${...}` with an operator in `env.B`: compute the value in the `run` script
        a/main: a reference in `env.C` has the wrong letter case: write `$(STAGGER_DATE)`
        a/main: no shell runs the command substitution in `env.D`: compute the value in the `run` script, or write `$$(` for the literal text
        a/main: no shell runs the command substitution in `dir`: compute the value in the `run` script, or write `$$(` for the literal text"#]]
    .assert_eq(&format_warnings(text));
}

#[test]
fn warns_about_references_and_ignored_shebang_in_scripts() {
    let text = r##"
defaults: { env: { REGION: eu }, secrets: [API_KEY] }
jobs:
  shell: { run: load $(STAGGER_DATE) $(REGION), check_done: check $(API_KEY) }
  python: { run: 'print("$(REGION)")', shell: python3 }
  shebang: { run: "# Loads orders.\n\n#!/bin/bash\nload" }
  correct: { run: "#!/bin/sh\n# $(STAGGER_JOB)\necho $(date) $REGION\ncat <<END\n#!/bin/sh\nEND" }
"##;
    expect![[r#"
        shell/main: `$(STAGGER_DATE)` in the script `run` is a command substitution, not a variable: write `$STAGGER_DATE`
        shell/main: `$(REGION)` in the script `run` is a command substitution, not a variable: write `$REGION`
        shell/main: `$(API_KEY)` in the script `check_done` is a command substitution, not a variable: write `$API_KEY`
        python/main: `$(REGION)` is not expanded in the script `run`: read REGION from the environment
        shebang/main: the `#!` line in `run` is ignored, because a comment precedes it: move it to the first line"#]]
    .assert_eq(&format_warnings(text));
}

#[test]
fn extends_inherited_variable_through_self_reference() {
    let jobs = load_jobs("defaults: { env: { PATH: '/a:$(PATH)' } }\njobs: { a: { run: x, env: { PATH: '/b:$(PATH)' } } }").unwrap();
    assert_eq!(crate::get_first_process(&jobs[0].1).env["PATH"], "/b:/a:$(PATH)");
}

#[test]
fn rejects_invalid_interpreter_and_variable_cycle() {
    for (keys, expected) in [
        (
            r#"run: x, shell: "bash '-e""#,
            "`shell` is invalid: interpreter `bash '-e` is empty or has an unclosed quote",
        ),
        (r##"run: x, check_done: "#!\nx""##, "`check_done` is invalid: interpreter `` is empty"),
        ("run: '#!/bin/bash echo folded'", "`run` is invalid: the script is only a `#!` line"),
        ("run: '# Loads orders. ./load.sh'", "`run` is invalid: every line of the script is a"),
        (r##"run: x, check_done: "#!/bin/sh\n\n # x""##, "`check_done` is invalid: every line"),
        ("run: x, shell: python3 -c", "`shell` is invalid: it ends with `-c`"),
        ("run: x, env: { A: $(B), B: $(A) }", "`env` is invalid: variable A depends on a cycle"),
    ] {
        let error = load_jobs(&format!("jobs: {{ a: {{ {keys} }} }}")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn warns_about_expired_calendar_and_mismatched_dates() {
    let collect_warnings = |yaml: &str| {
        let source =
            SourceFile { path: "a.yaml".into(), text: format!("defaults: {{ run: x }}\n{yaml}") };
        stagger_jobfile::load_definitions(&[source], None)
            .unwrap()
            .collect_warnings(None, "2027-01-04T12:00:00Z".parse().unwrap())
    };
    let get_after_warnings = |schedule| {
        collect_warnings(&format!(
            "jobs: {{ a: {{ schedule: '{schedule}' }}, b: {{ schedule: '0 1 * * *', after: a }} }}"
        ))
    };
    assert_eq!(
        get_after_warnings("0 2 * * *"),
        [
            "the run of b for 2027-01-04 depends on the run of a for 2027-01-03: to match the dates, use the same schedule for both jobs"
        ]
    );
    assert!(["@daily", "0 1 * * *", "@hourly"].map(get_after_warnings).iter().all(Vec::is_empty));

    let count_except_warnings = |day| {
        collect_warnings(&format!(
            "jobs: {{ a: {{ schedule: '@daily', except: [2026-01-01, {day}] }} }}"
        ))
        .len()
    };
    assert_eq!(["2026-12-25", "2027-12-25"].map(count_except_warnings), [1, 0]);
}
