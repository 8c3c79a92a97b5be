//! Tests the replacement and the expiry of certificates in a running cluster.

use std::net::TcpListener;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, KeyPair};
use serde_json::Value;
use stagger_harness::{ClusterConfig, Signal, TestCluster, TestEnvironment, wait_until};

use crate::{BINARY, create_environment};

/// Writes a self-signed certificate, which is also the cluster's certificate authority.
fn write_certificate(environment: &TestEnvironment, age_days: u64, remaining_days: u64) {
    let mut params = CertificateParams::new([environment.get_address(0).ip().to_string()]).unwrap();
    params.not_before = (SystemTime::now() - Duration::from_hours(24 * age_days)).into();
    params.not_after = (SystemTime::now() + Duration::from_hours(24 * remaining_days)).into();
    let key = KeyPair::generate().unwrap();
    environment.write_file("cert.pem", params.self_signed(&key).unwrap().pem());
    environment.write_file("key.pem", key.serialize_pem());
}

#[test]
fn reloads_certificates_survives_sighup_and_bypasses_proxy() {
    let server_flags = "--tls-cert cert.pem --tls-key key.pem --tls-ca cert.pem".into();
    let config = ClusterConfig { servers: 2, server_flags, ..ClusterConfig::default() };
    let mut cluster = TestCluster::start_nats(TestEnvironment::new(BINARY, 2), config);
    let proxy = TcpListener::bind(cluster.get_address(3128)).unwrap();
    let start_server = |cluster: &mut TestCluster, id| {
        cluster.servers.remove(&id);
        let proxy_url = format!("http://{}", proxy.local_addr().unwrap());
        let command = cluster.build_server_command(id).with_env("HTTPS_PROXY", proxy_url);
        cluster.servers.insert(id, command.spawn_daemon(&format!("server{id}")));
    };
    let build_command = |cluster: &TestCluster, id, arguments: &str| {
        let url = format!("https://{}", cluster.get_server_address(id));
        cluster.build_command(&format!("{arguments} --url {url} --tls-ca cert.pem"))
    };
    let read_status = |cluster: &TestCluster| {
        let output = build_command(cluster, 1, "status").capture_output();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    write_certificate(&cluster, 76, 14);
    (1..=2).for_each(|id| start_server(&mut cluster, id));
    cluster.start_worker(1);
    wait_until("both servers to report the expiry", || {
        let status = read_status(&cluster);
        (1..=2).all(|id| status.contains(&format!("server {id}, the certificate cert.pem expires")))
    });

    cluster.write_file("key.pem", KeyPair::generate().unwrap().serialize_pem());
    cluster.workers[&1].wait_for_output("has started");
    for process in cluster.servers.values().chain(cluster.workers.values()) {
        process.send_signal(Signal::SIGHUP);
    }
    wait_until("a report of the mismatched key", || {
        read_status(&cluster).contains("the previous certificate remains in use")
    });

    // Server 1 must both present and trust the new certificate to form a quorum with the restarted server.
    write_certificate(&cluster, 75, 15);
    start_server(&mut cluster, 2);
    cluster.write_file("a.yaml", "jobs: { a: { run: 'true' } }");
    wait_until("a quorum", || build_command(&cluster, 2, "apply a.yaml").try_run_command().is_ok());
    build_command(&cluster, 1, "trigger a --wait").assert_success();
    wait_until("the problems to clear", || !read_status(&cluster).contains("certificate"));

    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err(), "a server connected to HTTPS_PROXY");
}

#[test]
fn reports_nats_certificate_only_near_end_of_its_validity() {
    let environment = create_environment();
    write_certificate(&environment, 6, 1);
    let arguments = format!(
        "server --data data --listen {} --nats {} --nats-cert cert.pem --nats-key key.pem",
        environment.get_server_address(1),
        environment.get_address(4222)
    );
    let _server = environment.build_command(&arguments).spawn_daemon("server");
    let read_status = || environment.call_api(1, "GET /status", &Value::Null, None).1.to_string();
    wait_until("the server to listen", || environment.fetch_page(1, "/healthz").is_some());
    wait_until("a report of the expiry", || {
        read_status().contains("the certificate cert.pem expires")
    });

    write_certificate(&environment, 1, 6);
    wait_until("the problem to clear", || {
        let status = read_status();
        status.contains("problems") && !status.contains("cert.pem")
    });
}
