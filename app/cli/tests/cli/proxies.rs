//! Tests that clients honour `HTTPS_PROXY` and `NO_PROXY`.

use std::net::{IpAddr, TcpListener};

use serde_json::json;
use stagger_harness::wait_for_value;

use crate::create_environment;

#[test]
fn connects_through_proxy_unless_no_proxy_names_host() {
    for (uses_kubernetes, is_exempt) in [(false, false), (false, true), (true, false), (true, true)]
    {
        let environment = create_environment();
        let [proxy, server] = [3128, 6443].map(|port| {
            let listener = TcpListener::bind(environment.get_address(port)).unwrap();
            listener.set_nonblocking(true).map(|()| listener).unwrap()
        });
        let IpAddr::V4(address) = environment.get_address(0).ip() else { unreachable!() };
        let (host, command) = if uses_kubernetes {
            // A worker always bypasses the proxy for the dotted form of this loopback address.
            let host = address.to_bits().to_string();
            let cluster = json!({ "server": format!("https://{host}:6443"), "tls-server-name": "localhost", "insecure-skip-tls-verify": true });
            let config = json!({
                "current-context": "test",
                "contexts": [{ "name": "test", "context": { "cluster": "test", "user": "test" } }],
                "clusters": [{ "name": "test", "cluster": cluster }],
                "users": [{ "name": "test", "user": { "token": "dummy" } }],
            });
            environment.write_file("kubeconfig", config.to_string());
            let arguments =
                format!("worker --kubernetes test --nats {}", environment.get_address(4222));
            (host, environment.build_command(&arguments).with_env("KUBECONFIG", "kubeconfig"))
        } else {
            let arguments = format!("status --url https://{address}:6443");
            (address.to_string(), environment.build_command(&arguments))
        };
        let _client = command
            .with_env("HTTPS_PROXY", format!("http://{address}:3128"))
            .with_env("NO_PROXY", if is_exempt { &host } else { "localhost" })
            .spawn_daemon("client");
        let is_direct = wait_for_value("a connection", || {
            proxy.accept().map(|_| false).or_else(|_| server.accept().map(|_| true)).ok()
        });
        assert_eq!(is_direct, is_exempt, "uses_kubernetes: {uses_kubernetes}");
    }
}
