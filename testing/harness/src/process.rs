use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{ResourceUsage, wait_for_value, wait_until};

/// A child process that is killed on drop.
pub struct DaemonProcess {
    child: Child,
    log_path: PathBuf,
    /// The byte offset of this process's output in `log_path`, since a restarted process appends to the same file.
    log_start: usize,
}

impl DaemonProcess {
    pub fn spawn_command(command: &mut Command, log_path: PathBuf) -> Self {
        let file = File::options().create(true).append(true).open(&log_path).unwrap();
        let log_start = file.metadata().unwrap().len() as usize;
        let child =
            command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file).spawn();
        Self {
            child: child.unwrap_or_else(|error| panic!("cannot spawn {command:?}: {error}")),
            log_path,
            log_start,
        }
    }

    pub fn get_pid(&self) -> u32 {
        self.child.id()
    }

    pub fn read_usage(&self) -> ResourceUsage {
        ResourceUsage::from_pid(self.get_pid())
    }

    pub fn send_signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.get_pid() as i32), signal).unwrap();
    }

    pub fn read_output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap()[self.log_start..]).into()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        wait_until(&format!("`{text}` in {}", self.log_path.display()), || {
            self.read_output().contains(text)
        });
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait_for_exit(&mut self) -> ExitStatus {
        wait_for_value(
            &format!("the process with log file {} to exit", self.log_path.display()),
            || self.child.try_wait().unwrap(),
        )
    }

    /// Waits for exit code 1, and returns the output.
    #[track_caller]
    pub fn wait_for_failure(mut self) -> String {
        assert_eq!(self.wait_for_exit().code(), Some(1), "{}", self.read_output());
        self.read_output()
    }

    #[track_caller]
    pub fn stop_gracefully(mut self) {
        self.send_signal(Signal::SIGTERM);
        assert!(self.wait_for_exit().success(), "{}", self.read_output());
    }
}

impl Drop for DaemonProcess {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
