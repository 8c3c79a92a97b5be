//! Access to the local state directory, the host name and the user's token.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use stagger_bus::TokenSecret;

pub fn get_state_directory() -> Result<PathBuf> {
    let xdg_state_home =
        std::env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    let base = xdg_state_home.or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    Ok(base.context("cannot determine the home directory: set XDG_STATE_HOME")?.join("stagger"))
}

pub fn create_state_directory() -> Result<PathBuf> {
    let directory = get_state_directory()?;
    let result = fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory);
    result.with_context(|| format!("cannot create state directory {}", directory.display()))?;
    Ok(directory)
}

pub fn get_hostname() -> Result<String> {
    Ok(nix::unistd::gethostname()?.to_string_lossy().into())
}

pub fn read_environment_token() -> Option<String> {
    std::env::var("STAGGER_TOKEN").ok().filter(|token| !token.trim().is_empty())
}

/// Returns the token that `stagger up` saved for this user.
pub fn read_saved_token() -> Option<String> {
    fs::read_to_string(get_state_directory().ok()?.join("token")).ok()
}

/// Parses `STAGGER_TOKEN` for `stagger server` and `stagger worker`, which never generate a token.
pub fn require_secret() -> Result<TokenSecret> {
    let token = read_environment_token().context("set STAGGER_TOKEN: all servers of a cluster must use the same token, such as the output of `openssl rand -hex 32`")?;
    token.parse().context("invalid STAGGER_TOKEN (generate a token with `openssl rand -hex 32`)")
}

/// Parses the token in the environment variable `name`. An empty variable counts as unset.
pub fn read_optional_secret(name: &str) -> Result<Option<TokenSecret>> {
    let token = std::env::var(name).ok().filter(|token| !token.trim().is_empty());
    token.map(|token| token.parse().with_context(|| format!("invalid {name}"))).transpose()
}

/// Returns the secret for `stagger up`, generating and saving a token if none is set or saved.
pub fn load_or_create_secret() -> Result<TokenSecret> {
    if read_environment_token().is_some() {
        return require_secret();
    }
    let directory = create_state_directory()?;
    let path = directory.join("token");
    let create_token_file = || {
        // The temporary file is readable only by its owner, and is renamed atomically after it is fully written.
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        writeln!(file, "{}", TokenSecret::generate_random_secret().expose_secret())?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(persist_error) if persist_error.error.kind() != ErrorKind::AlreadyExists => {
                Err(persist_error.error)
            }
            _ => fs::read_to_string(&path),
        }
    };
    let token = read_saved_token()
        .map_or_else(create_token_file, Ok)
        .with_context(|| format!("cannot save a token in {}", directory.display()))?;
    token.parse().with_context(|| format!("invalid token in {}", path.display()))
}
