use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::Duration;

use serde_json::Value;

use super::{DaemonProcess, FakeClock};

/// A builder for one `stagger` command.
pub struct CliInvocation {
    pub(super) command: Command,
    pub(super) directory: PathBuf,
}

impl CliInvocation {
    pub fn with_arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn with_env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Reads standard input from `file`, relative to the environment's directory.
    pub fn with_stdin(mut self, file: &str) -> Self {
        self.command.stdin(std::fs::File::open(self.directory.join(file)).unwrap());
        self
    }

    pub fn with_token(self, token: &str) -> Self {
        self.with_env("STAGGER_TOKEN", token)
    }

    pub fn with_clock(mut self, clock: &FakeClock) -> Self {
        clock.configure_command(&mut self.command);
        self
    }

    /// Like [`Self::with_clock`], but `CLOCK_BOOTTIME` follows `clock`, so that a forward step simulates a system suspend.
    pub fn with_suspending_clock(self, clock: &FakeClock) -> Self {
        self.with_clock(clock).preload_library("suspend", &[])
    }

    pub fn with_sync_delay(self, sync_delay: Duration) -> Self {
        self.preload_library(
            "slow_disk",
            &[format!("-DSYNC_DELAY_MICROS={}", sync_delay.as_micros())],
        )
    }

    /// Compiles `src/{name}.c` of this crate with `compiler_flags`, and prepends the shared library to `LD_PRELOAD`.
    pub fn preload_library(self, name: &str, compiler_flags: &[String]) -> Self {
        let library = self.directory.join(format!("{name}.so"));
        if !library.exists() {
            let source = format!("{}/src/{name}.c", env!("CARGO_MANIFEST_DIR"));
            let mut compiler = Command::new("cc");
            compiler.args(["-shared", "-fPIC", &source, "-o"]).arg(&library).args(compiler_flags);
            let status = compiler.status().unwrap();
            assert!(status.success(), "cannot compile {source}: cc ended with {status}");
        }
        let libraries = self
            .command
            .get_envs()
            .filter(|&(name, _)| name == "LD_PRELOAD")
            .filter_map(|(_, value)| value);
        let libraries =
            std::env::join_paths([library.as_os_str()].into_iter().chain(libraries)).unwrap();
        self.with_env("LD_PRELOAD", libraries)
    }

    /// Starts the command as a daemon, which appends its output to `{name}.log`.
    pub fn spawn_daemon(mut self, name: &str) -> DaemonProcess {
        DaemonProcess::spawn_command(&mut self.command, self.directory.join(format!("{name}.log")))
    }

    pub fn capture_output(&mut self) -> Output {
        self.command.output().unwrap()
    }

    /// Returns standard output on success, and standard error on failure.
    pub fn try_run_command(&mut self) -> Result<String, String> {
        let Output { status, stdout, stderr } = self.capture_output();
        let decode_output = |bytes| String::from_utf8_lossy(bytes).trim_end().into();
        if status.success() { Ok(decode_output(&stdout)) } else { Err(decode_output(&stderr)) }
    }

    #[track_caller]
    pub fn assert_success(mut self) -> String {
        match self.try_run_command() {
            Ok(stdout) => stdout,
            Err(stderr) => panic!("{:?} failed: {stderr}", self.command.get_args()),
        }
    }

    /// Asserts that the command fails, and that standard error contains `expected`.
    #[track_caller]
    pub fn assert_error(mut self, expected: &str) {
        let result = self.try_run_command();
        let has_message = result.as_ref().is_err_and(|message| message.contains(expected));
        assert!(
            has_message,
            "{:?} returned {result:?}, expected an error containing `{expected}`",
            self.command.get_args()
        );
    }

    #[track_caller]
    pub fn read_json_rows(self) -> Vec<Value> {
        serde_json::from_str(&self.with_arg("--format=json").assert_success()).unwrap()
    }
}
