//! A test harness that runs real processes on a private loopback address, and controls the network between them.
//! All functions panic on failure.

mod clock;
mod cluster;
mod environment;
mod history_builder;
mod invocation;
mod kubelet;
mod kubernetes;
mod nats;
mod network;
mod process;
mod stream;
mod usage;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use stagger_model::Timestamp;
use tokio::runtime::Runtime;

pub use clock::FakeClock;
pub use cluster::{ClusterConfig, TestCluster};
pub use environment::TestEnvironment;
pub use history_builder::HistoryBuilder;
pub use invocation::CliInvocation;
pub use kubelet::FakeKubelet;
pub use kubernetes::{KubernetesControlPlane, KubernetesJobWatcher};
pub use nats::NatsCluster;
pub use network::{NetworkEndpoint, ProxyNetwork};
pub use nix::sys::signal::Signal;
pub use process::DaemonProcess;
pub use stagger_system::get_current_time;
pub use stream::{LaunchSubscriber, StoredLaunch};
pub use usage::ResourceUsage;

/// The timeout of `wait_for_value`. It allows for a heavily loaded machine, so that only a failing test reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A poll often starts several processes, so the interval grows with the wait, which leaves the CPU to concurrent tests.
/// It is constant in optimized builds, because the benchmarks time their waits.
const MAX_POLL_INTERVAL: Duration =
    if cfg!(debug_assertions) { Duration::from_millis(400) } else { MIN_POLL_INTERVAL };

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Returns a client builder for plain HTTP on loopback, with no proxy and no root certificates.
#[expect(deprecated, reason = "the ring provider requires only gcc to build")]
pub fn create_http_client_builder() -> reqwest::ClientBuilder {
    tokio_rustls::rustls::crypto::ring::default_provider().install_default().ok();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

pub fn sleep_until(time: Timestamp) {
    std::thread::sleep(time.get_duration_since(get_current_time()));
}

/// Calls `poll` until it returns a value.
#[track_caller]
pub fn wait_for_value<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(
            start_time.elapsed() < WAIT_TIMEOUT,
            "timed out after {WAIT_TIMEOUT:?} waiting for {description}"
        );
        std::thread::sleep((start_time.elapsed() / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    wait_for_value(description, || condition().then_some(()));
}

/// Returns the path of a file that `scripts/install-tools` installs.
pub fn find_tool(name: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target/tools").join(name);
    path.canonicalize()
        .unwrap_or_else(|_| panic!("cannot find {name} in target/tools: run scripts/install-tools"))
}
