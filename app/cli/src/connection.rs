//! Creates the API client from the connection flags and the user's token.

use anyhow::Result;
use reqwest::Url;
use stagger_api::ApiClient;

use crate::network::{TransportFlags, is_loopback};
use crate::output::warn_of_lost_file;
use crate::{local, saved_login};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionFlags {
    /// The URL of any server, or a comma-separated list of server URLs
    #[arg(long, env = "STAGGER_URL", default_value = "http://127.0.0.1:7400", value_delimiter = ',', value_parser = parse_url)]
    url: Vec<Url>,
    #[command(flatten)]
    trust: TransportFlags,
}

fn parse_url(text: &str) -> Result<Url, String> {
    let reason = match Url::parse(text.trim()) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => return Ok(url),
        Ok(url) => format!("the scheme is `{:.100}`", url.scheme()),
        Err(error) => error.to_string(),
    };
    Err(format!("expected an http or https URL, such as http://127.0.0.1:7400 ({reason})"))
}

impl ConnectionFlags {
    pub fn get_urls(&self) -> &[Url] {
        &self.url
    }

    pub fn create_client(self) -> Result<ApiClient> {
        // The token saved by `stagger up` is sent only to loopback addresses.
        let read_local_token =
            || local::read_saved_token().filter(|_| self.url.iter().all(is_loopback));
        let token = local::read_environment_token()
            .or_else(|| saved_login::read_login(&self.url))
            .or_else(read_local_token)
            .map(|token| token.trim().into());
        self.create_client_for_urls(self.url.clone(), token)
    }

    pub fn create_client_for_urls(
        &self,
        urls: Vec<Url>,
        token: Option<String>,
    ) -> Result<ApiClient> {
        urls.iter().try_for_each(|url| self.trust.require_secure_transport(url, "use https"))?;
        let http = self.trust.build_http_client(urls.iter().any(|url| url.scheme() == "https"))?;
        Ok(ApiClient::new(http, urls, token).with_lost_file_reporter(warn_of_lost_file))
    }
}
