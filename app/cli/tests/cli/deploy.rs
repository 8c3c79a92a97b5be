//! Tests the deployment files, `stagger init`, shell completions and the job file's JSON Schema.

use std::process::Command;

use stagger_harness::find_tool;

use crate::docs::extract_code_blocks;
use crate::{BINARY, create_environment, get_project_root, run_python};

fn run_python_deployment_test(test_file: &str) {
    let environment = create_environment();
    let tools_directory = get_project_root().join("target/tools").display().to_string();
    let host = environment.get_address(0).ip().to_string();
    run_python(
        &environment,
        test_file,
        [
            ("STAGGER_BINARY", BINARY.into()),
            ("STAGGER_TOOLS", tools_directory),
            ("TEST_HOST", host),
        ],
    );
}

#[test]
#[ignore = "requires the Python packages, Docker Compose and systemd-analyze"]
fn python_validates_units_compose_manifests_and_release_archive() {
    run_python_deployment_test("test_deploy.py");
}

#[test]
#[ignore = "requires the Python packages"]
fn python_runs_local_cluster_and_consumer_with_nats_permissions() {
    run_python_deployment_test("test_local_cluster.py");
}

#[test]
#[ignore = "requires the Python packages"]
fn python_validates_nats_passwords_and_subscriber_isolation() {
    run_python_deployment_test("test_nats_config.py");
}

#[test]
fn init_writes_runnable_job_file_without_overwriting() {
    let environment = create_environment();
    environment.build_command("init jobs").assert_success();
    environment.build_command("init jobs/jobs.yaml").assert_error("already exists");
    let _server = environment.start_up_daemon(environment.build_up_command());
    environment.build_command("trigger demo.nightly --wait").assert_success();
}

#[test]
fn completes_subcommand_in_bash() {
    let environment = create_environment();
    environment
        .write_file("completions", environment.build_command("completions bash").assert_success());
    let script = "source completions; COMP_WORDS=(stagger rebal); COMP_CWORD=1; _stagger stagger rebal stagger; echo $COMPREPLY";
    let output = Command::new("bash")
        .args(["-c", script])
        .current_dir(environment.get_path(""))
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "rebalance\n");
}

#[test]
#[ignore = "requires the Python packages"]
fn python_validates_documented_job_files_against_json_schema() {
    let environment = create_environment();
    environment.build_command("init").assert_success();
    let job_file_paths = [
        environment.get_path("jobs.yaml"),
        get_project_root().join("examples/jobs.yaml"),
        get_project_root().join("examples/patterns.yaml"),
        get_project_root().join("examples/sales.yaml"),
    ];
    let validate_job_file = |text: &str| {
        environment.write_file("shown.yaml", text);
        let script = "import json, jsonschema, yaml
yaml.SafeLoader.add_constructor('tag:yaml.org,2002:timestamp', yaml.SafeLoader.construct_yaml_str)
del yaml.SafeLoader.yaml_implicit_resolvers['o']
jsonschema.validate(yaml.safe_load(open('shown.yaml')), json.load(open('stagger.schema.json')))";
        let mut python = Command::new(find_tool("python").join("bin/python"));
        String::from_utf8(
            python
                .args(["-c", script])
                .current_dir(environment.get_path(""))
                .output()
                .unwrap()
                .stderr,
        )
        .unwrap()
    };
    for text in extract_code_blocks("yaml\n")
        .into_iter()
        .chain(job_file_paths.map(|file| std::fs::read_to_string(file).unwrap()))
    {
        assert_eq!(validate_job_file(&text), "", "{text}");
    }
    assert!(
        validate_job_file("jobs: { a: { shedule: '@daily' } }")
            .contains("'shedule' was unexpected")
    );
}
