//! Tests tasks that run as Kubernetes Jobs, with a real API server and Job controller. The harness simulates the kubelet.

use std::path::Path;

use stagger_benchmarks::kubernetes::{KUBERNETES_KEY, kill_scenario, start_cluster};
use stagger_harness::{
    ClusterConfig, FakeKubelet, KubernetesControlPlane, Signal, TestCluster, TestEnvironment,
    wait_for_value, wait_until,
};

use crate::{BINARY, BLOCKING_SCRIPT, start_blocking_task};

/// Fields are dropped in declaration order. `cluster` owns the temporary directory, so it must be last.
struct KubernetesFixture {
    _kubelet: FakeKubelet,
    kubernetes: KubernetesControlPlane,
    cluster: TestCluster,
}

fn start_fixture(api_flags: &[&str], jobs: &str) -> KubernetesFixture {
    let config = ClusterConfig {
        servers: 1,
        slots: 100,
        server_flags: "--lease 10m".into(),
        ..ClusterConfig::default()
    };
    let (cluster, mut kubernetes) = start_cluster(Path::new(BINARY), config, api_flags);
    kubernetes.start_controllers(KubernetesControlPlane::CONTROLLERS, &[]);
    cluster.apply_yaml(&format!("defaults: {{ {KUBERNETES_KEY} }}\n{jobs}"));
    KubernetesFixture {
        _kubelet: FakeKubelet::start_node(&cluster, &kubernetes),
        kubernetes,
        cluster,
    }
}

fn trigger_job(environment: &TestEnvironment, job: &str) -> String {
    environment.build_command("trigger").with_arg(job).assert_success()
}

/// Waits until the latest attempt of `launch` is in `state` and its reason contains `expected_reason`.
#[track_caller]
fn wait_for_attempt(
    environment: &TestEnvironment,
    launch: &str,
    state: &str,
    expected_reason: &str,
) {
    let query = format!(
        "SELECT state, reason FROM attempts WHERE launch = '{launch}' ORDER BY attempt DESC LIMIT 1"
    );
    let mut previous_rows = Vec::new();
    wait_until(&format!("{launch} to be {state}: {expected_reason}"), || {
        let rows = environment.query_rows(&query);
        if std::mem::replace(&mut previous_rows, rows) != previous_rows {
            eprintln!("{launch}: {previous_rows:?}");
        }
        previous_rows
            .first()
            .is_some_and(|row| row.starts_with(state) && row.contains(expected_reason))
    });
}

#[test]
#[ignore = "requires the Kubernetes binaries"]
fn runs_pipeline_with_same_semantics_as_process_executor() {
    let jobs = format!(
        r##"
pools: {{ one: 1 }}
jobs:
  graph:
    params: {{ text: '$(STAGGER_JOB) $$ `id`' }}
    tasks:
      list: printf 'part=a\npart=b\n' > $STAGGER_OUTPUT
      each:
        for_each: list.part
        pool: one
        run: mkdir lock && echo "$STAGGER_ITEM $STAGGER_PARAM_TEXT" >> parts && sleep 0.3 && rmdir lock
      words: {{ run: [echo, $(STAGGER_TASK), $$(STAGGER_TASK), '$$ $(not set)'] }}
      script:
        env: {{ A: $(B)/$$(B), B: $(STAGGER_TASK) }}
        run: "#!/bin/bash\n[[ -f $0 ]] && echo \"$A\""
      inputs: {{ needs: each, inputs: list, run: cat $STAGGER_INPUTS_FILE }}
      talk: for line in 1 2 3 4 5 6 7 8; do echo $line; sleep 0.2; done
  flaky: {{ run: '[ $STAGGER_ATTEMPT = 2 ]', retries: 1, backoff: 1ms }}
  sensor: {{ run: '[ $STAGGER_ATTEMPT = 2 ] || exit 75', poll: 1ms }}
  slow: {{ run: sleep 600, timeout: 3s }}
  held: {{ run: 'echo so far; {BLOCKING_SCRIPT}' }}
  wordy: {{ run: 'seq -f "a=%g" 2000 > $STAGGER_OUTPUT' }}
  forbidden: {{ run: 'true', kubernetes: {{ service_account: admin }} }}
  process: {{ run: 'true', kubernetes: none }}
"##
    );
    let KubernetesFixture { cluster, kubernetes, .. } = &start_fixture(&[], &jobs);
    let [graph_launch, flaky_launch, sensor_launch, slow_launch, oversized_output_launch] =
        ["graph", "flaky", "sensor", "slow", "wordy"].map(|job| trigger_job(cluster, job));
    let blocking_launch = start_blocking_task(cluster, "held", "marks");
    wait_until("the partial log of the running task", || {
        cluster.build_command("logs").with_arg(&blocking_launch).assert_success() == "so far"
    });
    cluster.build_command("cancel").with_arg(&blocking_launch).assert_success();
    wait_for_attempt(cluster, &blocking_launch, "cancelled", "cancelled by");

    [&graph_launch, &flaky_launch, &sensor_launch]
        .iter()
        .for_each(|launch| cluster.wait_for_run_state(launch, "succeeded"));
    assert_eq!(
        cluster.read_lines("parts"),
        ["a $(STAGGER_JOB) $$ `id`", "b $(STAGGER_JOB) $$ `id`"]
    );
    let read_log = |task| {
        cluster.build_command("logs").with_arg(&graph_launch).with_arg(task).assert_success()
    };
    assert_eq!(read_log("words"), "words $(STAGGER_TASK) $$ $(not set)");
    assert_eq!(read_log("script"), "script/$(B)");
    assert_eq!(read_log("inputs"), r#"{"list":{"part":["a","b"]}}"#);
    assert_eq!(read_log("talk"), "1\n2\n3\n4\n5\n6\n7\n8");
    wait_for_attempt(cluster, &slow_launch, "failed", "timeout after 3s");
    wait_for_attempt(
        cluster,
        &oversized_output_launch,
        "failed",
        "termination message limit of 4096 bytes",
    );
    wait_until("every Job and pod to be deleted", || {
        kubernetes.run_kubectl("get jobs,pods -o name").is_empty()
    });

    for (job, remedy) in
        [("forbidden", "--kubernetes stagger-tasks/admin"), ("process", "`stagger worker`")]
    {
        trigger_job(cluster, job);
        let explanation = cluster.build_command("why").with_arg(job).assert_success();
        assert!(
            explanation.contains("and no matching worker is connected")
                && explanation.contains(remedy),
            "{explanation}"
        );
    }
    let worker_output = cluster
        .build_worker_command(2)
        .with_arg("--kubernetes=stagger")
        // Nothing listens on the proxy's port, so the API server's response proves that the proxy was bypassed.
        .with_env("HTTPS_PROXY", format!("http://{}", cluster.get_address(3128)))
        .spawn_daemon("elsewhere")
        .wait_for_failure();
    assert!(
        worker_output.contains("cannot access Kubernetes namespace stagger")
            && worker_output.contains("forbidden"),
        "{worker_output}"
    );
}

#[test]
#[ignore = "requires the Kubernetes binaries"]
fn reports_pod_failure_as_attempt_reason() {
    let jobs = "
jobs:
  stuck: { kubernetes: missing }
  given-up: { kubernetes: { image: missing, start_timeout: 1s } }
  late: { kubernetes: missing, timeout: 10s }
  out-of-memory: { run: 'true', kubernetes: { image: out-of-memory, resources: { memory: 64Mi } } }
  evicted: { run: 'true', kubernetes: evicted }
  invalid: { run: 'true', kubernetes: { resources: { requests: { cpu: 2 }, limits: { cpu: 1 } } } }
  privileged: { run: 'true', kubernetes: { start_timeout: 1s, template: { spec: { hostPID: true } } } }
  drained: { run: 'echo $STAGGER_LAUNCH >> marks; sleep 600' }
  graceful: { run: 'trap \"exit 0\" TERM; echo $STAGGER_LAUNCH >> marks; sleep 600 & wait' }
  timed-out: { run: 'true', timeout: 1s }
  plain: { run: 'true' }
  too-large: { kubernetes: { image: too-large, start_timeout: 1s } }
  missing-claim: { kubernetes: { image: missing-claim, start_timeout: 1s } }
  restricted: { run: 'true', kubernetes: { start_timeout: 1s } }
";
    let KubernetesFixture { cluster, kubernetes, .. } = &start_fixture(&[], jobs);
    let cases = [
        ("stuck", "running", "the image missing cannot be pulled: not found"),
        ("given-up", "failed", "could not start: the image missing cannot be pulled"),
        ("late", "failed", "timeout after 10s"),
        (
            "out-of-memory",
            "failed",
            "exit code 137: the container was OOM-killed at its memory limit of 64Mi",
        ),
        ("evicted", "failed", "the pod was evicted: The node was low on resource"),
        ("invalid", "failed", "must be less than or equal to cpu limit"),
        ("privileged", "failed", "violates PodSecurity"),
        ("missing-claim", "failed", "not found"),
        ("too-large", "running", "the pod is unschedulable: 0/1 nodes are available"),
    ];
    let launches = cases.map(|(job, ..)| trigger_job(cluster, job));
    for (launch, (_, state, expected_reason)) in launches.iter().zip(cases) {
        wait_for_attempt(cluster, launch, state, expected_reason);
    }
    assert!(cluster.build_command("why stuck").assert_success().contains("cannot be pulled"));
    cluster.build_command("cancel").with_arg(&launches[0]).assert_success();
    cluster.wait_for_run_state(&launches[0], "cancelled");
    let has_unschedulable_problem = || {
        cluster
            .build_command("status")
            .assert_success()
            .contains("Kubernetes has not scheduled 1 pod")
    };
    wait_until("the unschedulable pod to be reported", has_unschedulable_problem);
    cluster.build_command("cancel too-large").assert_success();
    wait_until("the problem to be cleared", || !has_unschedulable_problem());

    for (job, state, expected_reason) in [
        ("drained", "failed", "exit code 143: the pod was evicted"),
        ("graceful", "unknown", "exited with code 0 after the pod was evicted"),
    ] {
        let launch = start_blocking_task(cluster, job, "marks");
        let pod = kubernetes.run_kubectl(&format!(
            "get pods -l stagger/job={job} -o jsonpath={{.items[0].metadata.name}}"
        ));
        cluster.write_file(
            "eviction.json",
            format!(
                r#"{{"apiVersion":"policy/v1","kind":"Eviction","metadata":{{"name":"{pod}"}}}}"#
            ),
        );
        kubernetes.run_kubectl(&format!(
            "create --raw /api/v1/namespaces/stagger-tasks/pods/{pod}/eviction -f eviction.json"
        ));
        wait_for_attempt(cluster, &launch, state, expected_reason);
    }

    for resource in ["pods", "count/jobs.batch"] {
        kubernetes.run_kubectl(&format!("create quota full --hard {resource}=0"));
        wait_until("the quota's status.used to be set", || {
            !kubernetes.run_kubectl("get quota full -o jsonpath={.status.used}").is_empty()
        });
        let launch = wait_for_value("the quota to be enforced", || {
            let launch = trigger_job(cluster, "plain");
            let query = format!(
                "SELECT state = 'running' FROM attempts WHERE launch = '{launch}' AND (state = 'succeeded' OR reason LIKE '%quota is exceeded%')"
            );
            (wait_for_value("the attempt to succeed or be blocked by the quota", || {
                cluster.query_rows(&query).pop()
            }) == "true")
                .then_some(launch)
        });
        wait_for_attempt(cluster, &trigger_job(cluster, "timed-out"), "failed", "timeout after 1s");
        kubernetes.run_kubectl("delete quota full");
        cluster.wait_for_run_state(&launch, "succeeded");
    }

    kubernetes.run_kubectl(
        "label --overwrite namespace stagger-tasks pod-security.kubernetes.io/enforce=restricted",
    );
    wait_until("the restricted profile to be enforced", || {
        let result = kubernetes.try_run_kubectl("run probe --image plain --dry-run=server");
        result.is_err_and(|error| error.contains("violates PodSecurity"))
    });
    wait_until("a task without a template to succeed", || {
        cluster.build_command("trigger restricted --wait").try_run_command().is_ok()
    });
}

#[test]
#[ignore = "requires the Kubernetes binaries"]
fn recovers_jobs_after_worker_exit_and_marks_deleted_jobs_unknown() {
    let jobs = format!(
        "
pools: {{ one: 1 }}
jobs:
  surviving: {{ run: '{BLOCKING_SCRIPT}; echo rows=3 > $STAGGER_OUTPUT; echo done', pool: one }}
  next: {{ run: 'true', pool: one }}
  deleted: {{ run: '{BLOCKING_SCRIPT}' }}
  checked: {{ run: '{BLOCKING_SCRIPT}', check_done: 'true' }}
  pod-deleted: {{ run: '{BLOCKING_SCRIPT}; exit 4' }}
  duplicated: {{ run: '{BLOCKING_SCRIPT}' }}
"
    );
    let KubernetesFixture { cluster, kubernetes, .. } = &mut start_fixture(&[], &jobs);
    let [
        surviving_launch,
        deleted_job_launch,
        check_done_launch,
        deleted_pod_launch,
        duplicate_pod_launch,
    ] = ["surviving", "deleted", "checked", "pod-deleted", "duplicated"]
        .map(|job| start_blocking_task(cluster, job, "marks"));
    let queued_launch = trigger_job(cluster, "next");

    // The Job controller creates a second pod if the first is deleted without its finalizer, as when a client suspends and
    // resumes the Job. The controller is stopped meanwhile, because it fails the Job if it observes the pod's exit code.
    cluster.workers[&1].send_signal(Signal::SIGSTOP);
    kubernetes.kill_controllers();
    let list_pods_command = "get pods -o name -l stagger/job=duplicated";
    let first_pod = kubernetes.run_kubectl(list_pods_command);
    kubernetes
        .run_kubectl(&format!(r#"patch {first_pod} -p {{"metadata":{{"finalizers":null}}}}"#));
    kubernetes.run_kubectl(&format!("delete {first_pod}"));
    kubernetes.start_controllers(KubernetesControlPlane::CONTROLLERS, &[]);
    wait_until("the Job controller to create a second pod", || {
        ![String::new(), first_pod.clone()].contains(&kubernetes.run_kubectl(list_pods_command))
    });
    cluster.workers[&1].send_signal(Signal::SIGCONT);
    cluster.wait_for_run_state(&duplicate_pod_launch, "failed");

    cluster.workers.remove(&1).unwrap().stop_gracefully();
    wait_for_attempt(cluster, &surviving_launch, "running", "no connected worker can adopt it");
    kubernetes.run_kubectl("delete jobs -l stagger/job=deleted --cascade=foreground");
    kubernetes.run_kubectl("delete jobs -l stagger/job=checked --cascade=orphan");
    cluster.write_file("go", "");
    kubernetes
        .run_kubectl("wait --timeout=90s --for=condition=Failed jobs -l stagger/job=pod-deleted");
    kubernetes.run_kubectl("delete pods -l stagger/job=pod-deleted");
    kubernetes.run_kubectl("delete pods -l stagger/job=checked");
    cluster.wait_for_run_state(&queued_launch, "queued");

    cluster.start_worker(2);
    [&surviving_launch, &queued_launch, &check_done_launch]
        .iter()
        .for_each(|launch| cluster.wait_for_run_state(launch, "succeeded"));
    assert_eq!(cluster.build_command("logs").with_arg(&surviving_launch).assert_success(), "done");
    assert_eq!(cluster.count_rows("attempts WHERE job = 'surviving' AND output LIKE 'rows=3%'"), 1);
    wait_for_attempt(cluster, &deleted_job_launch, "unknown", "the Job was deleted");
    wait_for_attempt(cluster, &check_done_launch, "unknown", "check_done found the work done");
    wait_for_attempt(cluster, &deleted_pod_launch, "failed", "exit code 4");
    assert_eq!(cluster.read_lines("marks").len(), 5);
}

#[test]
#[ignore = "requires the Kubernetes binaries"]
fn tolerates_api_throttling_outage_and_expired_watch() {
    let jobs = format!(
        "jobs: {{ many: {{ for_each: 40, run: 'true' }}, held: {{ run: '{BLOCKING_SCRIPT}' }}, plain: {{ run: 'true' }} }}"
    );
    let flags = ["--enable-priority-and-fairness=false", "--max-mutating-requests-inflight=1"];
    let KubernetesFixture { cluster, kubernetes, .. } = &mut start_fixture(&flags, &jobs);
    cluster.wait_for_run_state(&trigger_job(cluster, "many"), "succeeded");
    assert!(kubernetes.run_kubectl("get --raw /metrics").contains(r#"code="429""#));

    let blocking_launch = start_blocking_task(cluster, "held", "marks");
    kubernetes.kill_api_server();
    let plain_launch = trigger_job(cluster, "plain");
    wait_for_attempt(cluster, &plain_launch, "running", "the Kubernetes API is unavailable");

    // The pod terminates while the worker's watch is disconnected, and the restarted API server cannot resume that watch.
    cluster.workers[&1].send_signal(Signal::SIGSTOP);
    kubernetes.restart_api_server();
    cluster.write_file("go", "");
    kubernetes.run_kubectl(
        "wait --timeout=90s --for=jsonpath={.status.phase}=Succeeded pods -l stagger/job=held",
    );
    kubernetes.kill_api_server();
    kubernetes.restart_api_server();
    kubernetes.start_controllers(KubernetesControlPlane::CONTROLLERS, &[]);
    cluster.workers[&1].send_signal(Signal::SIGCONT);
    [&blocking_launch, &plain_launch]
        .iter()
        .for_each(|launch| cluster.wait_for_run_state(launch, "succeeded"));
    assert_eq!(cluster.count_rows("attempts"), 42);
    cluster.workers[&1].wait_for_output("relisted pods after the Kubernetes watch expired");
}

#[test]
#[ignore = "requires the Kubernetes binaries"]
fn runs_imported_cronjob_with_its_pod_template() {
    let KubernetesFixture { cluster, kubernetes, .. } = &start_fixture(&[], "jobs: {}");
    cluster.write_file("report.sh", "echo $STAGGER_JOB >> marks");
    kubernetes.run_kubectl("create cronjob report --image plain --schedule @daily -- sh report.sh");
    kubernetes.run_kubectl(r#"patch cronjob report -p {"spec":{"suspend":true}}"#);
    cluster.write_file(
        "cronjobs.yaml",
        kubernetes.run_kubectl("get cronjobs -A -o yaml --show-managed-fields"),
    );
    cluster.apply_yaml(&cluster.build_command("import kubernetes cronjobs.yaml").assert_success());
    assert_eq!(cluster.query_rows("SELECT job, paused FROM jobs"), ["stagger-tasks.report,true"]);
    cluster.build_command("trigger stagger-tasks.report --wait").assert_success();
    assert_eq!(cluster.read_lines("marks"), ["stagger-tasks.report"]);
}

#[test]
#[ignore = "requires the Kubernetes binaries"]
fn creates_one_job_per_attempt_despite_process_kills() {
    let report = kill_scenario::run_kill_scenario(Path::new(BINARY), 40, 1);
    assert!(
        !report.stages.is_empty(),
        "no fault was injected while a Kubernetes Job existed: {report}"
    );
}
