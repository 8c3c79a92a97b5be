//! Enables packed relative relocations, which save 7 MiB of memory per process and reduce startup time.

use std::env::var;
use std::process::Command;

/// The first glibc version that supports packed relative relocations.
const MIN_GLIBC_VERSION: [u32; 2] = [2, 36];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let getconf_output = Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let version_text = getconf_output
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let version: Vec<u32> =
        version_text.split([' ', '.', '\n']).filter_map(|part| part.parse().ok()).collect();
    if var("HOST") == var("TARGET") && version[..] >= MIN_GLIBC_VERSION[..] {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}
