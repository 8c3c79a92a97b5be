use expect_test::expect;
use stagger_jobfile::cronjob::{self, CronJobImportOptions};
use stagger_jobfile::{ImportOutput, SourceFile};
use stagger_model::OverlapPolicy;

use crate::{build_editor_variants, get_first_process, load_jobs};

#[test]
fn merges_default_keys_and_creates_task_only_for_explicit_image() {
    let jobs = load_jobs(
        "defaults: { kubernetes: { namespace: etl, image: base, resources: { cpu: 1, memory: 1Gi } } }
jobs:
  own: { kubernetes: { image: report, resources: { limits: { memory: 2Gi } } } }
  published:
  local: { run: x, kubernetes: none }
  templated:
    kubernetes:
      template:
        spec:
          serviceAccountName: loader
          containers: [{ image: templated, env: [{ name: LEVEL, value: 1 }] }]
          volumes: [{ name: key, secret: { secretName: key, defaultMode: 0400, optional: yes } }]
",
    )
    .unwrap();
    let [(_, explicit_image), (_, published), (_, local), (_, templated)] = &jobs[..] else {
        panic!("{jobs:?}")
    };
    assert_eq!(
        (&published.pipeline, get_first_process(local).executor.as_kubernetes()),
        (&None, None)
    );
    let [explicit_image, templated] = [explicit_image, templated]
        .map(|job| get_first_process(job).executor.as_kubernetes().unwrap());
    expect![[r#"etl/default Some("report") {"cpu": "1", "memory": "1Gi"} {"memory": "2Gi"}"#]]
        .assert_eq(&format!(
            "{} {:?} {:?} {:?}",
            explicit_image.account,
            explicit_image.image,
            explicit_image.requests,
            explicit_image.limits
        ));
    assert_eq!((templated.account.to_string(), &templated.image), ("etl/loader".into(), &None));
    expect![[r#"{"spec":{"containers":[{"env":[{"name":"LEVEL","value":"1"}],"image":"templated","name":""}],"volumes":[{"name":"key","secret":{"defaultMode":256,"optional":true,"secretName":"key"}}]}}"#]].assert_eq(templated.template.as_ref().unwrap());
}

#[test]
fn reports_error_positions_inside_pod_template() {
    let text = "defaults: { kubernetes: base }
jobs:
  a: { run: x, kubernetes: { template: { spec: { containers: [{ imagePullPolicey: Always }] } } } }
  b: { run: x, kubernetes: { template: { spec: { priority: high } } } }
  c: { run: x, kubernetes: { template: { spec: { nodeName: n1 } } } }
  d: { run: x, kubernetes: { namespace: Sales } }
  e: { run: x, kubernetes: { resources: { memory: 512m } } }
  f: { run: x, kubernetes: { resources: { memory: 1GB } } }
  g: { run: x, kubernetes: { secrets: { PASSWORD: hunter2 } } }
  h: { run: x, secrets: [PASSWORD] }
  i: { run: x, kubernetes: { service_account: '*' } }
  k: { run: x, kubernetes: { template: { spec: { containers: [{ restartPolicy: OnFailure }] } } } }
  j: { tasks: { one: { retries: 1 } } }
";
    expect![[r#"
        11 problems:
        jobs.yaml:3:65: unknown key `imagePullPolicey`: did you mean `imagePullPolicy`?
        jobs.yaml:4:60: `priority` has the invalid value `high`: expected an integer
        jobs.yaml:5:40: `template` is invalid: `nodeName` is incompatible with scheduling gates; use `nodeSelector`
        jobs.yaml:6:41: `namespace` is invalid: namespace `Sales` must have 1 to 63 lowercase letters, digits or `-`, with no leading or trailing `-`
        jobs.yaml:7:51: `memory` has the invalid value `512m`: the suffix `m` is milli (1/1000); use Mi for megabytes
        jobs.yaml:8:51: `memory` has the invalid value `1GB`: expected a quantity, such as 2, 500m or 4Gi
        jobs.yaml:9:51: `PASSWORD` is invalid: expected SECRET/KEY, such as warehouse/password
        jobs.yaml:10:3: `secrets` values are read on the worker and would be exposed in the Kubernetes Job: use `secrets` under `kubernetes`
        jobs.yaml:11:47: `service_account` is invalid: Kubernetes name `*` must have 1 to 253 lowercase letters, digits, `-` or `.`, and each dot-separated label must start and end with a letter or digit
        jobs.yaml:12:40: `template` is invalid: a container `restartPolicy` would run the command twice in one attempt; use `retries`
        jobs.yaml:13:17: task `one` is missing the required key `run`: add `run`, or remove `retries` if the task only joins other tasks
    "#]].assert_eq(&load_jobs(text).unwrap_err());
}

const MANIFESTS: &str = r#"apiVersion: batch/v1
kind: CronJob
metadata: { name: nightly, namespace: sales }
spec:
  schedule: "30 2 ? * ?"
  timeZone: Europe/Berlin
  concurrencyPolicy: Forbid
  startingDeadlineSeconds: 200
  suspend: true
  jobTemplate:
    spec:
      backoffLimit: 0
      activeDeadlineSeconds: 3600
      template:
        spec:
          restartPolicy: Never
          serviceAccountName: loader
          containers:
            - { name: load, image: "etl:1.10", args: ["--day=$(DAY)", "no"], env: [{ name: DAY, value: "007" }] }
---
kind: List
items:
  - kind: ConfigMap
  - kind: CronJob
    metadata: { name: shards, annotations: { empty: } }
    spec:
      schedule: "*/5 * * * 1-5"
      concurrencyPolicy: Replace
      startingDeadlineSeconds: 600
      jobTemplate:
        spec:
          completions: 4
          parallelism: 2
          completionMode: Indexed
          template: { spec: { containers: [{ name: shard, image: shard }] } }
  - { kind: CronJob, metadata: { name: drifting }, spec: { schedule: "@every 90m" } }
  - { kind: CronJob, metadata: { name: empty }, spec: { schedule: "@daily", jobTemplate: { spec: { template: { spec: { nodeName: a, containers: [{ image: a }] } } } } } }
  - { kind: CronJob, metadata: { name: typo }, spec: { schedule: "@daily", timezone: UTC } }
"#;

fn import_manifests(text: &str) -> ImportOutput {
    let options =
        CronJobImportOptions { namespace: "default".into(), timezone: "UTC".into(), team: None };
    cronjob::import_cronjobs(
        &SourceFile { path: "cronjobs.yaml".into(), text: text.into() },
        &options,
    )
    .unwrap()
}

#[test]
fn imports_cronjobs_and_reports_unsupported_settings() {
    let ImportOutput { yaml, notes } = import_manifests(MANIFESTS);
    expect![[r#"
        jobs:
          sales.nightly:
            schedule: 30 2 * * *
            timezone: Europe/Berlin
            paused: true
            catchup: none
            grace: 3m20s
            overlap: queue
            max_backlog: 1
            retries: 0
            timeout: 1h
            kubernetes:
              namespace: sales
              template:
                spec:
                  containers:
                  - args:
                    - --day=$(DAY)
                    - "no"
                    env:
                    - name: DAY
                      value: "007"
                    image: etl:1.10
                    name: load
                  serviceAccountName: loader
                  terminationGracePeriodSeconds: 30
          default.shards:
            schedule: "*/5 * * * 1-5"
            timezone: UTC
            catchup: latest
            overlap: replace
            retries: 6
            backoff:
              min: 10s
              max: 6m
            idempotent: true
            for_each: 4
            max_parallel: 2
            kubernetes:
              namespace: default
              template:
                spec:
                  containers:
                  - env:
                    - name: JOB_COMPLETION_INDEX
                      value: $(STAGGER_ITEM)
                    image: shard
                    name: shard
                  terminationGracePeriodSeconds: 30
    "#]]
    .assert_eq(&yaml);
    expect![[r#"
        1: a time that waits for the previous run starts even if startingDeadlineSeconds has expired: set `overlap: skip` if it must never start late
        23: not imported: `kind` is `ConfigMap`, expected CronJob
        24: after an outage, the latest missed time is launched even if startingDeadlineSeconds has expired
        24: backoffLimit becomes `retries`, which applies to each item instead of the whole Job
        24: backoffLimit implies `idempotent`, so a slow item can get a second, concurrent pod
        36: not imported: schedule `@every 90m` has no cron equivalent, because `@every` is relative to the previous launch: use a five-field cron expression
        37: not imported: `retries` has no effect in a job without `run`: add `run`, or remove the key
        38: not imported: unknown key `timezone`: did you mean `timeZone`?
    "#]]
    .assert_eq(&notes.iter().map(|(line, note)| format!("{line}: {note}\n")).collect::<String>());
    assert_eq!(load_jobs(&yaml).unwrap().len(), 2);
    for text in build_editor_variants(MANIFESTS) {
        assert_eq!(import_manifests(&text).yaml, yaml, "{text:?}");
    }
}

#[test]
fn imports_mutated_manifests_without_panic_or_invalid_output() {
    let (options, lines) = (
        CronJobImportOptions { namespace: "a".into(), timezone: "UTC".into(), team: None },
        Vec::from_iter(MANIFESTS.lines()),
    );
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut mutated_lines: Vec<_> =
            lines.iter().filter(|_| rng.u8(..20) > 0).map(ToString::to_string).collect();
        let line_index = rng.usize(..mutated_lines.len());
        if let Some((key, _)) = mutated_lines[line_index].split_once(": ") {
            mutated_lines[line_index] = format!(
                "{key}: {}",
                rng.choice(["-1", "0", "9999999999", "[]", "{}", "~", "'é ? 1'"]).unwrap()
            );
        }
        if let Ok(import) = cronjob::import_cronjobs(
            &SourceFile { path: String::new(), text: mutated_lines.join("\n") },
            &options,
        ) {
            load_jobs(&import.yaml).unwrap();
        }
    }
}

fn format_manifest(cronjob_keys: &str, job_keys: &str) -> String {
    format!(
        "kind: CronJob\nmetadata: {{ name: a }}\nspec: {{ {cronjob_keys}, jobTemplate: {{ spec: {{ template: {{ spec: {{ containers: [{{ image: a }}] }} }}, {job_keys} }} }} }}\n"
    )
}

#[test]
fn queues_latest_time_for_forbid_unless_deadline_allows_no_late_start() {
    for (deadline, expected_backlog, expected_note_count) in
        [("null", Some(1), 0), ("3600", Some(1), 0), ("300", Some(1), 1), ("30", None, 0)]
    {
        let keys = format!(
            "schedule: '@hourly', concurrencyPolicy: Forbid, startingDeadlineSeconds: {deadline}"
        );
        let ImportOutput { yaml, notes } = import_manifests(&format_manifest(&keys, ""));
        let spec = &load_jobs(&yaml).unwrap()[0].1;
        match expected_backlog {
            Some(backlog) => {
                assert_eq!((spec.overlap, spec.max_backlog), (OverlapPolicy::Queue, backlog))
            }
            None => assert_eq!(spec.overlap, OverlapPolicy::Skip),
        }
        assert_eq!(notes.len(), expected_note_count, "{deadline}: {notes:?}");
    }
}

#[test]
fn reruns_lost_pod_unless_backoff_limit_is_zero() {
    for (keys, expected) in [("", true), ("backoffLimit: 1", true), ("backoffLimit: 0", false)] {
        let yaml = import_manifests(&format_manifest("schedule: '@daily'", keys)).yaml;
        assert_eq!(
            get_first_process(&load_jobs(&yaml).unwrap()[0].1).idempotent,
            expected,
            "{keys}"
        );
    }
}

#[test]
fn imports_schedule_that_never_fires_as_job_without_schedule() {
    let import_schedule = |schedule| {
        let keys = format!("schedule: '{schedule}', startingDeadlineSeconds: 10");
        load_jobs(&import_manifests(&format_manifest(&keys, "")).yaml).unwrap()
    };
    for schedule in ["0 0 31 2 *", "0 0 31 apr,jun ?"] {
        assert_eq!(import_schedule(schedule)[0].1.timing.format_schedules(), None);
    }
    assert!(
        ["0 0 32 2 *", "0 0 31 13 *", "60 0 31 2 *"].map(import_schedule).iter().all(Vec::is_empty)
    );
}

#[test]
fn uses_last_duplicate_key_and_rejects_missing_document_separator() {
    let manifest = format_manifest("schedule: '@daily', schedule: '@hourly'", "");
    let ImportOutput { yaml, notes } = import_manifests(&manifest);
    assert_eq!(load_jobs(&yaml).unwrap()[0].1.timing.format_schedules().unwrap(), "@hourly");
    assert_eq!(
        notes,
        [(3, "`schedule` is a duplicate of the key on line 3: the last value is used".into())]
    );

    let options =
        CronJobImportOptions { namespace: "a".into(), timezone: "UTC".into(), team: None };
    let source = SourceFile { path: String::new(), text: manifest.repeat(2) };
    let problems = cronjob::import_cronjobs(&source, &options).err().unwrap();
    assert!(problems.to_string().contains("`kind` is a duplicate"), "{problems}");
}
