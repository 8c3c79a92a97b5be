//! Tests TLS between clients, servers and NATS, and NATS authentication.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use stagger_harness::{NatsCluster, TestEnvironment, wait_until};

use crate::{BINARY, TICK_JOB_YAML, create_environment, wait_for_ticks};

/// Writes a CA certificate (`ca.pem`), and a certificate (`cert.pem`) and key (`key.pem`) for the IP address of `environment`.
pub fn write_certificates(environment: &TestEnvironment) {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(DnType::CommonName, "test authority");
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let subject = CertificateParams::new([environment.get_address(0).ip().to_string()]).unwrap();
    environment.write_file("ca.pem", authority.pem());
    environment.write_file("cert.pem", subject.signed_by(&key, &authority).unwrap().pem());
    environment.write_file("key.pem", key.serialize_pem());
}

#[test]
fn runs_cluster_with_tls_on_every_connection() {
    let environment = TestEnvironment::new(BINARY, 3);
    write_certificates(&environment);
    let flags = ["--tlsverify", "--tlscert=cert.pem", "--tlskey=key.pem", "--tlscacert=ca.pem"];
    let nats = NatsCluster::start_cluster(&environment, "nats-server", 1, &flags);
    let nats_flags = format!(
        "--nats {} --nats-ca ca.pem --nats-cert cert.pem --nats-key key.pem",
        nats.format_url()
    );
    let peers =
        [1, 2, 3].map(|id| format!("{id}={}", environment.get_server_address(id))).join(",");
    let _servers = [1, 2, 3].map(|id| {
        let node_flags = format!(
            "--id {id} --data server{id} --listen {} --peers {peers}",
            environment.get_server_address(id)
        );
        let arguments = format!(
            "server {node_flags} {nats_flags} --tls-cert cert.pem --tls-key key.pem --tls-ca ca.pem"
        );
        environment.build_command(&arguments).spawn_daemon(&format!("server{id}"))
    });
    let _worker = environment.build_command(&format!("worker {nats_flags}")).spawn_daemon("worker");

    let build_command_without_ca = |arguments| {
        environment
            .build_command(arguments)
            .with_env("STAGGER_URL", format!("https://{}", environment.get_server_address(2)))
    };
    let build_command_with_ca =
        |arguments| build_command_without_ca(arguments).with_env("STAGGER_TLS_CA", "ca.pem");
    environment.write_file("a.yaml", "jobs: { a: { run: 'true' } }");
    wait_until("the cluster to accept `apply` over TLS", || {
        build_command_with_ca("apply a.yaml").try_run_command().is_ok()
    });
    build_command_with_ca("trigger a --wait").assert_success();
    build_command_without_ca("jobs").assert_error("certificate");
    assert_eq!(environment.fetch_page(1, "/healthz"), None);
}

/// Returns a NATS JWT for `subject`, signed by `issuer`, in the format that `nsc` generates.
fn encode_jwt(issuer: &nkeys::KeyPair, subject: &nkeys::KeyPair, nats_claims: Value) -> String {
    let header = json!({ "typ": "JWT", "alg": "ed25519-nkey" });
    let claims =
        json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": nats_claims });
    let signing_input =
        [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!(
        "{signing_input}.{}",
        BASE64_URL_SAFE_NO_PAD.encode(issuer.sign(signing_input.as_bytes()).unwrap())
    )
}

#[test]
fn authenticates_to_nats_with_credentials_file() {
    let environment = create_environment();
    let (operator, user) = (nkeys::KeyPair::new_operator(), nkeys::KeyPair::new_user());
    let [system, account] = [(); 2].map(|()| nkeys::KeyPair::new_account());
    let preload = [(&system, 0), (&account, -1)].map(|(account, storage)| {
        let limits =
            json!({ "conn": -1, "subs": -1, "payload": -1, "data": -1, "disk_storage": storage });
        let claims = json!({ "type": "account", "version": 2, "limits": limits });
        format!("{}: {}\n", account.public_key(), encode_jwt(&operator, account, claims))
    });
    environment.write_file(
        "operator.jwt",
        encode_jwt(&operator, &operator, json!({ "type": "operator", "version": 2 })),
    );
    let (system, preload) = (system.public_key(), preload.concat());
    let config = format!(
        "operator: operator.jwt\nsystem_account: {system}\nresolver: MEMORY\nresolver_preload {{\n{preload}}}"
    );
    environment.write_file("nats.conf", config);
    let claims = json!({ "type": "user", "version": 2, "subs": -1, "payload": -1, "data": -1 });
    let parts = [
        ("NATS USER JWT", encode_jwt(&account, &user, claims)),
        ("USER NKEY SEED", user.seed().unwrap()),
    ];
    environment.write_file(
        "user.creds",
        parts
            .map(|(name, text)| format!("-----BEGIN {name}-----\n{text}\n------END {name}------\n"))
            .concat(),
    );

    let nats =
        NatsCluster::start_cluster(&environment, "nats-server", 1, &["--config", "nats.conf"]);
    environment.write_file("jobs/jobs.yaml", TICK_JOB_YAML);
    let build_server_command =
        || environment.build_up_command().with_env("STAGGER_NATS", nats.format_url());
    environment.start_up_daemon(build_server_command()).wait_for_output("authorization violation");
    let _server = environment
        .start_up_daemon(build_server_command().with_env("STAGGER_NATS_CREDS", "user.creds"));
    wait_for_ticks(&environment);
}

#[test]
fn rejects_non_loopback_address_without_tls_by_default() {
    let environment = create_environment();
    environment.write_file("jobs/jobs.yaml", "jobs:");
    // `0.0.0.0` is not classified as a loopback address, but with this port it reaches only the socket that this test binds.
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let non_loopback_address = format!("0.0.0.0:{}", socket.local_addr().unwrap().port());
    let server_address = environment.get_server_address(1);
    for arguments in [
        format!("up jobs --listen {non_loopback_address}"),
        format!("jobs --url http://{non_loopback_address}"),
        format!("send ops.a --nats nats://{non_loopback_address}"),
        format!("worker --data worker --nats {non_loopback_address}"),
        format!(
            "server --data data --nats nats://{server_address} --listen {server_address} --peers 1={server_address},2={non_loopback_address}"
        ),
    ] {
        environment.build_command(&arguments).assert_error("would be sent without TLS");
    }
}
