//! Runs the OpenID Connect provider in `testing/oidc`, and follows its sign-in flow as a browser does.

use std::collections::BTreeMap;
use std::process::Command;

use reqwest::{Method, Url};
use serde_json::{Value, json};
use stagger_harness::{DaemonProcess, TestEnvironment, block_on, find_tool, wait_until};

use crate::{create_environment, get_project_root};

/// Has its own loopback address, so that a browser treats it as another site.
pub struct IdentityProvider {
    pub process: Option<DaemonProcess>,
    pub issuer: String,
    pub environment: TestEnvironment,
    settings: Value,
}

impl IdentityProvider {
    /// `settings` has the type `Settings` of `provider.js`.
    pub fn new(scheme: &str, settings: Value) -> Self {
        let environment = create_environment();
        if scheme == "https" {
            crate::tls::write_certificates(&environment);
        }
        environment.write_file("provider.json", settings.to_string());
        let issuer = format!("{scheme}://{}", environment.get_address(9000));
        Self { process: None, issuer, environment, settings }
    }

    /// Returns before the provider listens, so that servers can start concurrently.
    pub fn spawn_process(&mut self) {
        let mut command = Command::new(find_tool("node"));
        command.arg(get_project_root().join("testing/oidc/provider.js")).arg(&self.issuer);
        command.current_dir(self.environment.get_path(""));
        let log_path = self.environment.get_path("provider.log");
        self.process = Some(DaemonProcess::spawn_command(&mut command, log_path));
    }

    pub fn wait_until_listening(&mut self) {
        let process = self.process.as_mut().unwrap();
        wait_until("the provider to listen", || {
            assert!(!process.has_exited(), "{}", process.read_output());
            process.read_output().contains("listening")
        });
    }

    pub fn change_setting(&mut self, name: &str, value: Value) {
        self.settings[name] = value;
        replace_file(&self.environment, "provider.json", &self.settings.to_string());
    }

    pub fn count_key_requests(&self) -> usize {
        self.process.as_ref().unwrap().read_output().matches("GET /jwks").count()
    }

    pub fn format_server_flags(&self) -> String {
        format!("--oidc-issuer {} --oidc-client-id stagger --oidc-groups groups.yaml", self.issuer)
    }
}

/// Returns the claims of an account whose verified email address is `NAME@example.com`.
pub fn create_account(name: &str, groups: &[&str]) -> Value {
    json!({ "email": format!("{name}@example.com"), "email_verified": true, "groups": groups })
}

/// Writes the file atomically, so that a process that polls it never reads a part.
pub fn replace_file(environment: &TestEnvironment, name: &str, text: &str) {
    environment.write_file("next", text);
    std::fs::rename(environment.get_path("next"), environment.get_path(name)).unwrap();
}

#[derive(Debug)]
pub struct PageResponse {
    pub status: u16,
    pub location: String,
    pub body: String,
}

impl PageResponse {
    #[track_caller]
    pub fn assert_page(&self, expected_status: u16, expected_text: &str) {
        assert!(self.status == expected_status && self.body.contains(expected_text), "{self:?}");
    }
}

/// A client with cookies. It addresses every Stagger server as `origin`, as if through a load balancer.
#[derive(Clone)]
pub struct TestBrowser {
    origin: Url,
    /// The cookies by host, path and name.
    pub cookies: BTreeMap<(String, String, String), String>,
}

impl TestBrowser {
    pub fn new(origin: &str) -> Self {
        Self { origin: origin.parse().unwrap(), cookies: BTreeMap::new() }
    }

    pub fn send_request(&mut self, method: Method, url: &str, form_body: &str) -> PageResponse {
        let url: Url = url.parse().unwrap();
        let host = url.host_str().unwrap().to_owned();
        let requested_url = if url.host() == self.origin.host() { &self.origin } else { &url };
        let cookies = self.cookies.iter().filter(|((cookie_host, path, _), _)| {
            *cookie_host == host && url.path().starts_with(path)
        });
        let cookies =
            Vec::from_iter(cookies.map(|((_, _, name), value)| format!("{name}={value}")))
                .join("; ");
        assert!(cookies.len() < 8000, "nginx would reject {} bytes of cookies", cookies.len());
        let client = stagger_harness::create_http_client_builder()
            .redirect(reqwest::redirect::Policy::none());
        let request = (client.build().unwrap().request(method, url.clone()))
            .header("host", requested_url.authority())
            .header("origin", requested_url.origin().ascii_serialization())
            .header("cookie", cookies)
            .header("content-type", "application/x-www-form-urlencoded")
            .body(form_body.to_owned());
        let response = block_on(async { request.send().await }).unwrap();
        let header_bytes = response
            .headers()
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
        assert!(
            header_bytes.sum::<usize>() <= 4000,
            "nginx would reject the headers of {response:?}"
        );
        for header in response.headers().get_all("set-cookie") {
            let mut attributes = header.to_str().unwrap().split("; ");
            let (name, value) = attributes.next().unwrap().split_once('=').unwrap();
            let path = attributes.find_map(|attribute| {
                attribute.strip_prefix("Path=").or(attribute.strip_prefix("path="))
            });
            let key = (host.clone(), path.unwrap().into(), name.into());
            match value {
                "" => self.cookies.remove(&key),
                _ => self.cookies.insert(key, value.into()),
            };
        }
        let location = response.headers().get("location").map(|value| value.to_str().unwrap());
        let (status, location) = (response.status().as_u16(), location.unwrap_or("").into());
        PageResponse { status, location, body: block_on(response.text()).unwrap() }
    }

    pub fn fetch_page(&mut self, url: &str) -> PageResponse {
        self.send_request(Method::GET, url, "")
    }

    /// Presses the sign-in button.
    pub fn start_sign_in(&mut self, destination: &str) -> PageResponse {
        let url = self.origin.join("/sign-in/sso").unwrap();
        self.send_request(Method::POST, url.as_str(), &format!("destination={destination}"))
    }

    /// Logs in at the provider to which `start` redirects, and returns the path and query of the callback.
    pub fn log_in_account(&mut self, start: PageResponse, account: &str) -> String {
        assert_eq!(start.status, 303, "{start:?}");
        let mut url: Url = start.location.parse().unwrap();
        let mut provider_browser = Self::new(self.origin.as_str());
        for (method, body) in
            [(Method::GET, ""), (Method::POST, &format!("account={account}")), (Method::GET, "")]
        {
            let response = provider_browser.send_request(method, url.as_str(), body);
            assert_eq!(response.status, 303, "{response:?}");
            url = url.join(&response.location).unwrap();
        }
        format!("{}?{}", url.path(), url.query().unwrap())
    }

    /// Returns the response to the callback.
    pub fn sign_in_account(&mut self, account: &str) -> PageResponse {
        let start = self.start_sign_in("/");
        let callback = self.log_in_account(start, account);
        self.fetch_page(self.origin.join(&callback).unwrap().as_str())
    }
}
