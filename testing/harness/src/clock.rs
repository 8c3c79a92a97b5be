use std::fs;
use std::path::PathBuf;
use std::process::Command;

use super::{TestEnvironment, find_tool};

/// A wall clock whose offset can be changed while processes are running, through libfaketime.
#[derive(Clone)]
pub struct FakeClock(PathBuf);

impl FakeClock {
    pub fn new(environment: &TestEnvironment, name: &str, offset_seconds: i64) -> Self {
        let clock = Self(environment.get_path(&format!("{name}.clock")));
        clock.set_offset(offset_seconds);
        clock
    }

    /// Sets the offset from the system clock.
    pub fn set_offset(&self, offset_seconds: i64) {
        let temporary_path = self.0.with_extension("next");
        fs::write(&temporary_path, format!("{offset_seconds:+}\n")).unwrap();
        fs::rename(temporary_path, &self.0).unwrap();
    }

    pub(super) fn configure_command(&self, command: &mut Command) {
        command
            .env("LD_PRELOAD", find_tool("libfaketimeMT.so.1"))
            .env("FAKETIME_TIMESTAMP_FILE", &self.0)
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    }
}
