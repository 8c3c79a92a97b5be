//! Stores the token that `stagger login` obtains, in one file for each server URL.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use reqwest::Url;

use crate::local;

fn get_login_path(url: &Url) -> Result<PathBuf> {
    let server = format!("{}{}", url.origin().ascii_serialization(), url.path());
    let file_name = server.trim_end_matches('/').replacen("://", "-", 1).replace('/', "%2F");
    Ok(local::get_state_directory()?.join(format!("login-{file_name}")))
}

/// Returns a token only if it was saved for every one of `urls`, because a client sends it to all of them.
pub fn read_login(urls: &[Url]) -> Option<String> {
    let mut tokens = urls.iter().map(|url| fs::read_to_string(get_login_path(url).ok()?).ok());
    let token = tokens.next()??;
    tokens.all(|other| other.as_ref() == Some(&token)).then_some(token)
}

/// Returns the URLs of each saved token. There are several tokens if `urls` were signed in to separately.
pub fn list_logins(urls: &[Url]) -> BTreeMap<String, Vec<Url>> {
    let mut urls_by_token = BTreeMap::<_, Vec<_>>::new();
    for url in urls {
        if let Some(token) = read_login(std::slice::from_ref(url)) {
            urls_by_token.entry(token).or_default().push(url.clone());
        }
    }
    urls_by_token
}

pub fn save_login(urls: &[Url], token: &str) -> Result<()> {
    let directory = local::create_state_directory()?;
    urls.iter().try_for_each(|url| {
        let path = get_login_path(url)?;
        let write_file = || -> io::Result<()> {
            // The temporary file has the mode 0600.
            let mut file = tempfile::NamedTempFile::new_in(&directory)?;
            file.write_all(token.as_bytes())?;
            Ok(file.persist(&path).map(drop)?)
        };
        write_file().with_context(|| format!("cannot save the login in {}", path.display()))
    })
}

pub fn delete_login(url: &Url) -> Result<()> {
    let path = get_login_path(url)?;
    match fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot delete the login {}", path.display())),
    }
}
