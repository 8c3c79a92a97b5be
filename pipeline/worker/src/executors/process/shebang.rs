//! Explains why a script that exists is "not found": Linux reports a missing interpreter as if the script were missing.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;

/// Linux reads only this many bytes of a `#!` line.
const MAX_SHEBANG_BYTES: u64 = 256;

/// A command's program, with the settings that locate it.
pub(super) struct ProgramLookup {
    pub program: PathBuf,
    pub working_directory: PathBuf,
    /// The value of `PATH`.
    pub search_path: OsString,
}

impl ProgramLookup {
    /// Describes the defect in the program's `#!` line. Returns `None` if the program is not a script with such a defect.
    pub fn diagnose_shebang(&self) -> Option<String> {
        let file = File::options()
            .read(true)
            .custom_flags(OFlag::O_NONBLOCK.bits())
            .open(self.find_file()?);
        let mut head = Vec::new();
        file.ok()?.take(MAX_SHEBANG_BYTES).read_to_end(&mut head).ok()?;
        let shebang = head.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
        let program = self.program.display();
        if shebang.ends_with(b"\r") {
            return Some(format!(
                "the `#!` line of {program} ends with a carriage return (CR): convert the file's CRLF line endings to LF"
            ));
        }
        let interpreter = shebang.split(u8::is_ascii_whitespace).find(|word| !word.is_empty())?;
        let interpreter = Path::new(OsStr::from_bytes(interpreter));
        (!self.working_directory.join(interpreter).exists()).then(|| {
            format!(
                "the interpreter {} in the `#!` line of {program} does not exist: install it, or correct the line",
                interpreter.display()
            )
        })
    }

    /// Searches as `execvp` does.
    fn find_file(&self) -> Option<PathBuf> {
        let has_directory = self.program.as_os_str().as_bytes().contains(&b'/');
        let search_path = if has_directory { OsStr::new("") } else { &self.search_path };
        std::env::split_paths(search_path)
            .map(|directory| self.working_directory.join(directory).join(&self.program))
            .find(|path| path.is_file())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_carriage_return_and_missing_interpreter() {
        let directory = tempfile::tempdir().unwrap();
        let diagnose_script = |program: &str, text: &str| {
            std::fs::write(directory.path().join("a.sh"), text).unwrap();
            let (working_directory, search_path) = (directory.path().into(), "/absent:.".into());
            ProgramLookup { program: program.into(), working_directory, search_path }
                .diagnose_shebang()
        };
        assert!(
            diagnose_script("./a.sh", "#!/bin/sh\r\n")
                .unwrap()
                .contains("./a.sh ends with a carriage return")
        );
        assert!(
            diagnose_script("a.sh", "#! /absent -e\n").unwrap().contains("interpreter /absent in")
        );
        assert_eq!(diagnose_script("a.sh", "#!/bin/sh\n"), None);
        assert_eq!(diagnose_script("./b.sh", "#!/bin/sh\r\n"), None);
    }
}
