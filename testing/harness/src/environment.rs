use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use super::{CliInvocation, DaemonProcess, block_on, wait_until};

/// A server renders `/metrics` at low priority, which can take seconds on a heavily loaded machine.
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// The variables that Python tests inherit.
const PYTHON_TEST_VARIABLES: [&str; 2] = ["SCREENSHOT_DIRECTORY", "PAGE_TEST_TIMEOUT_SECONDS"];

static HTTP_CLIENT: LazyLock<reqwest::Client> =
    LazyLock::new(|| super::create_http_client_builder().build().unwrap());

/// A temporary directory and a unique loopback address, so that tests can use fixed ports.
pub struct TestEnvironment {
    binary: PathBuf,
    directory: TempDir,
    host: Ipv4Addr,
    server_count: u16,
    token: String,
    proxy_variables: Vec<(&'static str, String)>,
}

impl TestEnvironment {
    pub const TOKEN: &str = "lab-0123456789abcdef";

    /// CLI commands connect to the first of the `server_count` servers that responds.
    pub fn new(binary: impl AsRef<Path>, server_count: u16) -> Self {
        static NEXT_HOST_NUMBER: AtomicU8 = AtomicU8::new(1);
        let [.., high, low] = std::process::id().to_be_bytes();
        Self {
            binary: resolve_binary(binary.as_ref()),
            directory: TempDir::with_prefix("stagger-test-").unwrap(),
            host: Ipv4Addr::new(
                127,
                high | 0x80,
                low,
                NEXT_HOST_NUMBER.fetch_add(1, Ordering::Relaxed),
            ),
            server_count,
            token: Self::TOKEN.into(),
            proxy_variables: Vec::new(),
        }
    }

    /// Replaces [`Self::TOKEN`] in the commands that [`Self::build_command`] builds.
    pub fn with_token(mut self, token: &str) -> Self {
        self.token = token.into();
        self
    }

    /// Sends the commands' HTTP requests for other hosts to `port` of this environment's host.
    pub fn with_http_proxy(mut self, port: u16) -> Self {
        self.proxy_variables = vec![
            ("http_proxy", format!("http://{}", self.get_address(port))),
            ("no_proxy", self.host.to_string()),
        ];
        self
    }

    /// Replaces the binary of the commands that are built afterwards.
    pub fn set_binary(&mut self, binary: &Path) {
        self.binary = resolve_binary(binary);
    }

    pub fn get_address(&self, port: u16) -> SocketAddr {
        (self.host, port).into()
    }

    pub fn get_server_address(&self, id: u16) -> SocketAddr {
        self.get_address(7400 + id)
    }

    pub fn get_url(&self, id: u16) -> String {
        format!("http://{}", self.get_server_address(id))
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::create_dir_all(self.get_path(name).parent().unwrap()).unwrap();
        fs::write(self.get_path(name), text).unwrap();
    }

    /// Returns the lines of the file `name`, or an empty list if the file does not exist.
    pub fn read_lines(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.get_path(name))
            .unwrap_or_default()
            .lines()
            .map(Into::into)
            .collect()
    }

    /// Builds a `stagger` command from `arguments`, which are split at whitespace. It runs in the environment's directory.
    pub fn build_command(&self, arguments: &str) -> CliInvocation {
        self.build_wrapped_command(&[], arguments)
    }

    /// Prefixes the command with `wrapper`, such as `prlimit`.
    pub fn build_wrapped_command(&self, wrapper: &[&str], arguments: &str) -> CliInvocation {
        let urls: Vec<_> = (1..=self.server_count).map(|id| self.get_url(id)).collect();
        let mut command_line = wrapper.iter().map(Path::new).chain([self.binary.as_path()]);
        let mut command = Command::new(command_line.next().unwrap());
        command
            .args(command_line)
            .args(arguments.split_whitespace())
            .current_dir(self.directory.path())
            .env_clear()
            .envs(
                ["PATH", "STAGGER_LOG"]
                    .map(|name| Some((name, std::env::var_os(name)?)))
                    .into_iter()
                    .flatten(),
            )
            .envs(self.proxy_variables.clone())
            .env("HOME", self.directory.path())
            .env("STAGGER_TOKEN", &self.token)
            .env("STAGGER_URL", urls.join(","));
        CliInvocation { command, directory: self.directory.path().into() }
    }

    /// Builds a command of the tests' Python, in which the packages of `testing/python` can be imported. Its clients use server 1.
    pub fn build_python_command(&self) -> Command {
        let mut python = Command::new(super::find_tool("python").join("bin/python"));
        python
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .env("HOME", self.directory.path())
            .env("PYTHONPATH", Path::new(env!("CARGO_MANIFEST_DIR")).join("../python"))
            .env("WORK_DIRECTORY", self.directory.path())
            .env("CHROMIUM", super::find_tool("").join("chromium"))
            .envs(
                std::env::vars().filter(|(name, _)| PYTHON_TEST_VARIABLES.contains(&name.as_str())),
            )
            .env("STAGGER_BINARY", &self.binary)
            .env("STAGGER_URL", self.get_url(1))
            .env("STAGGER_TOKEN", &self.token);
        python
    }

    /// Builds a `stagger up` command that watches the directory `jobs` and listens on server 1's address.
    pub fn build_up_command(&self) -> CliInvocation {
        self.build_command(&format!("up jobs --data up --listen {}", self.get_server_address(1)))
    }

    pub fn start_up_daemon(&self, command: CliInvocation) -> DaemonProcess {
        let mut process = command.spawn_daemon("up");
        wait_until("`stagger up` to become ready", || {
            assert!(!process.has_exited(), "{}", process.read_output());
            self.is_ready(1)
        });
        process
    }

    #[track_caller]
    pub fn apply_yaml(&self, yaml: &str) -> String {
        self.write_file("applied.yaml", yaml);
        self.build_command("apply applied.yaml").assert_success()
    }

    /// Runs `query`, and returns its rows as CSV lines without the header.
    #[track_caller]
    pub fn query_rows(&self, query: &str) -> Vec<String> {
        self.build_command("sql --format csv")
            .with_arg(query)
            .assert_success()
            .lines()
            .skip(1)
            .map(Into::into)
            .collect()
    }

    /// Returns the result of `SELECT count(*) FROM` followed by `from_clause`.
    #[track_caller]
    pub fn count_rows(&self, from_clause: &str) -> usize {
        self.query_rows(&format!("SELECT count(*) FROM {from_clause}"))[0].parse().unwrap()
    }

    #[track_caller]
    pub fn wait_for_run_state(&self, launch: &str, state: &str) {
        let from_clause = format!("runs WHERE launch = '{launch}' AND state = '{state}'");
        wait_until(&from_clause, || self.count_rows(&from_clause) == 1);
    }

    /// Sends `GET path` to server `id`. Returns the status and the body, or `None` on an error or after [`PAGE_TIMEOUT`].
    pub fn fetch_page(&self, id: u16, path: &str) -> Option<(u16, String)> {
        self.fetch_page_with_timeout(id, path, PAGE_TIMEOUT)
    }

    pub(super) fn fetch_page_with_timeout(
        &self,
        id: u16,
        path: &str,
        timeout: Duration,
    ) -> Option<(u16, String)> {
        let request = HTTP_CLIENT.get(self.get_url(id) + path).timeout(timeout);
        block_on(async {
            let response = request.send().await.ok()?;
            Some((response.status().as_u16(), response.text().await.ok()?))
        })
    }

    /// Calls `route`, such as `POST /pause`, on server `id`. Returns the status and the JSON body, or null.
    pub fn call_api(
        &self,
        id: u16,
        route: &str,
        body: &Value,
        idempotency_key: Option<&str>,
    ) -> (u16, Value) {
        let (method, path) = route
            .split_once(' ')
            .unwrap_or_else(|| panic!("route `{route}` must have the form `METHOD /path`"));
        let mut request = HTTP_CLIENT
            .request(method.parse().unwrap(), format!("{}/api/v1{path}", self.get_url(id)));
        if let Some(key) = idempotency_key {
            request = request.header("Idempotency-Key", key);
        }
        block_on(async {
            let request = request.bearer_auth(&self.token).json(body).timeout(super::WAIT_TIMEOUT);
            let response = request.send().await.unwrap();
            (response.status().as_u16(), response.json().await.unwrap_or_default())
        })
    }

    pub fn is_ready(&self, id: u16) -> bool {
        self.fetch_page(id, "/readyz").is_some_and(|(status, _)| status == 200)
    }

    /// `series` is a metric's name and labels, as `/metrics` prints them.
    pub fn read_metric(&self, id: u16, series: &str) -> Option<u64> {
        parse_metric(&self.fetch_page(id, "/metrics")?.1, series)
    }
}

pub(super) fn parse_metric(page: &str, series: &str) -> Option<u64> {
    page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

fn resolve_binary(binary: &Path) -> PathBuf {
    binary.canonicalize().unwrap_or_else(|error| {
        panic!("cannot find the stagger binary {}: {error}", binary.display())
    })
}

impl Drop for TestEnvironment {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.directory.disable_cleanup(true);
            eprintln!("logs and data are retained in {}", self.directory.path().display());
        }
    }
}
