//! Runs the examples in `docs/recipes` on three servers, as the documentation describes them.

use std::fs;
use std::ops::RangeInclusive;
use std::process::Command;

use stagger_harness::{ClusterConfig, TestCluster, TestEnvironment, wait_until};

use crate::{BINARY, get_project_root, start_cluster};

/// Starts a cluster and copies the files of `recipe` into the worker's working directory.
fn start_recipe_cluster(recipe: &str) -> TestCluster {
    let cluster = start_cluster(ClusterConfig::default());
    for file in fs::read_dir(get_project_root().join("docs/recipes").join(recipe))
        .unwrap()
        .map(Result::unwrap)
    {
        fs::copy(file.path(), cluster.get_path("").join(file.file_name())).unwrap();
    }
    cluster
}

/// Applies `jobs.yaml` with `end: 2027-01-01` inserted before `anchor_text`, so that no scheduled run starts during the test.
fn apply_jobs_with_end_date(environment: &TestEnvironment, anchor_text: &str) {
    let yaml = fs::read_to_string(environment.get_path("jobs.yaml")).unwrap();
    let indent = anchor_text.replace(|c| c != ' ', "");
    environment
        .apply_yaml(&yaml.replace(anchor_text, &format!("{indent}end: 2027-01-01\n{anchor_text}")));
}

#[test]
fn backfills_month_in_any_order_and_reruns_after_outage() {
    let environment = start_recipe_cluster("warehouse");
    apply_jobs_with_end_date(&environment, "  timezone:");
    let write_input_file = |day: u32, amount: u32| {
        environment.write_file(&format!("data/in/2026-12-{day:02}"), amount.to_string())
    };
    (1..=31).filter(|&day| day != 20).for_each(|day| write_input_file(day, day));
    let run_backfill = |job: &str, from: &str| {
        environment
            .build_command(&format!("backfill {job} --from {from} --to 2026-12-31 --missing"))
            .assert_success()
    };
    let count_succeeded_runs =
        || environment.count_rows("runs WHERE job = 'sales.total' AND state = 'succeeded'");
    // The 744 hourly runs can take longer than the timeout of one wait, so each day has its own.
    let wait_for_clicks = |days: RangeInclusive<u32>| {
        for name in days.map(|day| format!("data/clicks/2026-12-{day:02}")) {
            wait_until(&name, || environment.get_path(&name).exists());
        }
    };

    run_backfill("sales.total", "2026-12-10");
    assert!(
        environment
            .build_command("why sales.total")
            .assert_success()
            .contains("upstream sales.daily/orders")
    );
    for job in ["sales.daily", "web.clicks", "crm.customers"] {
        run_backfill(job, "2026-12-01");
    }
    wait_for_clicks(1..=19);
    wait_until("a not_ready sensor attempt", || {
        environment.count_rows("attempts WHERE state = 'not_ready'") > 0
    });
    assert!(environment.build_command("why sales.total").assert_success().contains(
        "the job's first scheduled time at or after 2026-12-01T23:00:00Z, which has not launched"
    ));
    assert_eq!(count_succeeded_runs(), 0);
    run_backfill("sales.total", "2026-12-01");
    write_input_file(20, 20);
    wait_for_clicks(20..=31);
    wait_until("31 runs of sales.total to succeed", || count_succeeded_runs() == 31);
    assert_eq!(environment.read_lines("data/total/2026-12-31"), ["496"]);
    // `sales.total` does not depend on the task `clicks`.
    wait_until("31 runs of sales.daily to succeed", || {
        environment.count_rows("runs WHERE job = 'sales.daily' AND state = 'succeeded'") == 31
    });
    assert_eq!(environment.read_lines("data/clicks/2026-12-31"), ["24"]);

    write_input_file(29, 1_029);
    environment.write_file("data/down", "");
    environment
        .build_command("rerun sales.daily --date 2026-12-29 --task orders --downstream --wait")
        .assert_error("failed");
    assert!(
        environment
            .build_command("show sales.daily --date 2026-12-29")
            .assert_success()
            .contains("orders, attempt 2 on ")
    );
    assert_eq!(
        environment.build_command("logs sales.daily orders --date 2026-12-29").assert_success(),
        "the warehouse is down"
    );
    fs::remove_file(environment.get_path("data/down")).unwrap();
    environment
        .build_command("rerun --state failed --pool warehouse --since 1h --wait")
        .assert_success();
    wait_until("the reruns of the last three dates to succeed", || count_succeeded_runs() == 34);
    assert_eq!(environment.read_lines("data/total/2026-12-31"), ["1496"]);
}

#[test]
fn shifts_payroll_from_holiday_and_rejects_duplicate_backfill() {
    let environment = start_recipe_cluster("payroll");
    apply_jobs_with_end_date(&environment, "    timezone:");
    let backfill_command =
        "backfill hr.payroll --from 2026-12-01T00:00 --to 2026-12-31T23:59 --wait";
    assert!(
        environment
            .build_command(backfill_command)
            .assert_success()
            .starts_with("hr.payroll@2026-12-30T08:00:00Z")
    );
    environment.build_command(backfill_command).assert_error("must not repeat work");
    environment.build_command("trigger hr.payroll --wait").assert_error("exit code 2");
    assert_eq!(environment.read_lines("ledger"), ["2026-12"]);
}

#[test]
fn check_accepts_dbt_job_and_rejects_dbt_project_directory() {
    let (environment, dbt) =
        (crate::create_environment(), get_project_root().join("docs/recipes/dbt"));
    environment.build_command("check").with_arg(dbt.join("stagger")).assert_success();
    environment
        .build_command("check")
        .with_arg(dbt)
        .assert_error("move job files to a separate directory");
}

#[test]
fn deploys_from_git_and_isolates_teams() {
    let environment = start_recipe_cluster("ci");
    environment.apply_yaml("pools: { warehouse: { slots: 4, per_team: 3, team: platform } }\njobs: { sales.load: { pool: warehouse, run: 'true' } }");
    let create_token = |role: &str| {
        environment
            .build_command(&format!("token create {role} --role {role} --team growth"))
            .assert_success()
    };
    let (read_token, deploy_token) = (create_token("read"), create_token("deploy"));
    let run_shell = |token: &str, script: &str| {
        let binary_directory = std::path::Path::new(BINARY).parent().unwrap().display();
        let variables = [
            ("PATH", &*format!("{binary_directory}:/usr/bin:/bin")),
            ("TEAM", "growth"),
            ("STAGGER_URL", &environment.get_url(1)),
            ("STAGGER_TOKEN", token),
        ];
        let output = Command::new("sh")
            .args(["-ec", script])
            .current_dir(environment.get_path(""))
            .env_clear()
            .envs(variables)
            .output()
            .unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let commit_and_deploy = |yaml: &str| {
        environment.write_file("stagger/jobs.yaml", yaml);
        run_shell(
            &deploy_token,
            "git add stagger; git -c user.name=ci -c user.email=ci commit -qm edit; ./deploy apply",
        )
    };
    run_shell("", "git init -qb main; git remote add origin .");

    let saturating_job_yaml = "jobs: { growth.hog: { pool: warehouse, priority: 1000, for_each: 5000, run: sleep 600, env: { A: right } } }";
    environment.write_file("stagger/jobs.yaml", saturating_job_yaml);
    assert!(run_shell(&read_token, "./deploy plan").contains("+ growth.hog"));
    environment
        .build_command("apply stagger")
        .with_token(&read_token)
        .assert_error("requires role deploy");
    assert!(commit_and_deploy(saturating_job_yaml).contains("1 added"));
    environment.write_file("stagger/jobs.yaml", saturating_job_yaml.replace("right", "wrong"));
    let plan = run_shell(&read_token, "./deploy plan");
    assert!(plan.contains("env.A: (hidden) -> (hidden)") && plan.contains("1 changed"), "{plan}");
    for remote in ["git@example.com:acme/other.git", "https://ci:secret@example.com/acme/other"] {
        let script = format!(
            "git remote set-url origin {remote}; ./deploy plan; git remote set-url origin ."
        );
        let plan = run_shell(&read_token, &script);
        assert!(plan.contains("source: . -> acme/other\n"), "{plan}");
    }
    environment.build_command("trigger growth.hog").assert_success();
    wait_until("3 running attempts, the per_team limit", || {
        environment.count_rows("attempts WHERE state = 'running'") == 3
    });
    environment.build_command("trigger sales.load --wait").assert_success();

    assert!(commit_and_deploy("").contains("cannot prune with empty job files"));
    assert!(
        commit_and_deploy("jobs: { growth.a: { pool: warehous, run: x } }")
            .contains("did you mean `warehouse`?")
    );
    assert!(commit_and_deploy("jobs: {}").contains("run with `stagger cancel growth.hog`"));
    assert!(
        environment
            .build_command("why growth.hog")
            .assert_success()
            .contains("the job has been removed")
    );
    environment.build_command("cancel growth.hog").with_token(&deploy_token).assert_success();
    wait_until("all pool slots to be released", || {
        environment.count_rows("pools WHERE in_use = 0") == 1
    });

    let expected_detail = format!("removed: {}", run_shell("", "git rev-parse HEAD").trim());
    assert_eq!(
        environment.query_rows(
            "SELECT detail FROM audit WHERE target = 'growth.hog' ORDER BY at DESC LIMIT 1"
        ),
        [expected_detail]
    );
    assert!(
        run_shell(&deploy_token, "git checkout -q HEAD~3; ./deploy apply")
            .contains("main has moved on")
    );
}
