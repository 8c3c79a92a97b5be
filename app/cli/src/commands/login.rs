//! `stagger login` and `stagger logout`. The server's module `cli_login` describes the protocol.

use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use axum::Router;
use axum::extract::Query;
use axum::routing::get;
use openidconnect::PkceCodeChallenge;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use stagger_api::{ClientError, LoginCodeBody, LoginResponse, ServerRequestError, UserParams};
use stagger_model::text::{escape_text_for_terminal, format_count};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use crate::connection::ConnectionFlags;
use crate::output::{print_line, print_message};
use crate::{local, saved_login};

/// Equals the time for which a server accepts the browser's return from the identity provider.
const BROWSER_TIMEOUT: Duration = Duration::from_mins(15);

#[derive(clap::Args)]
pub struct LoginArgs {
    /// Print a link to open on any machine, and read the code that it shows [default: over SSH, or without a display]
    #[arg(long)]
    no_browser: bool,
    /// Print the token of the saved login, such as for a PostgreSQL client, instead of signing in
    #[arg(long, conflicts_with = "no_browser")]
    print_token: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

#[derive(clap::Args)]
pub struct LogoutArgs {
    /// End all sessions of this user instead, in browsers too. NAME is as in the audit table. Requires the role admin
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// End all sessions of all users instead. Requires the role admin
    #[arg(long, conflicts_with = "user")]
    all_users: bool,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl LoginArgs {
    pub async fn log_in_user(self) -> Result<()> {
        let urls = self.connection.get_urls();
        if self.print_token {
            let token = saved_login::read_login(urls);
            return print_line(
                token.context("no login is saved for this URL: run `stagger login`")?,
            );
        }
        let client = self.connection.create_client_for_urls(urls.into(), None)?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let mut query = vec![("challenge", challenge.as_str().to_owned())];
        let redeem_code = async |page: &Url, code| {
            let body = LoginCodeBody { code, verifier: verifier.secret().clone() };
            client.redeem_login_code(page, &body).await
        };
        let LoginResponse { token, grant } = match find_browser_command()
            .filter(|_| !self.no_browser)
        {
            Some(browser) => {
                let listener = TcpListener::bind("127.0.0.1:0").await?;
                query.push(("port", listener.local_addr()?.port().to_string()));
                let page = client.find_login_page(&query).await?;
                open_page(&browser, &page);
                receive_valid_code(listener, async |code| redeem_code(&page, code).await).await?
            }
            None => {
                let page = client.find_login_page(&query).await?;
                redeem_code(&page, prompt_for_code(&page)?).await?
            }
        };
        let previous_logins = saved_login::list_logins(urls);
        saved_login::save_login(urls, &token)?;
        print_message(format!(
            "signed in as {} with the grants {}, until {}",
            escape_text_for_terminal(&grant.name),
            grant.format_team_roles(),
            grant.expires_at.unwrap_or_default().truncate_to_second()
        ));
        for (token, urls) in previous_logins {
            if let Err(error) = end_session(&self.connection, urls, token).await {
                print_message(format!(
                    "warning: the session of the previous login lasts until it expires, or until `stagger logout --user` ends it: {error:#}"
                ));
            }
        }
        if local::read_environment_token().is_some() {
            print_message("warning: commands use STAGGER_TOKEN instead of this login: unset it");
        }
        Ok(())
    }
}

async fn end_session(connection: &ConnectionFlags, urls: Vec<Url>, token: String) -> Result<()> {
    Ok(connection.create_client_for_urls(urls, Some(token))?.end_session().await?)
}

/// Returns `None` if no browser is known to share this machine's loopback interface.
fn find_browser_command() -> Option<String> {
    let read_variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let display = read_variable("DISPLAY").or_else(|| read_variable("WAYLAND_DISPLAY"));
    let browser = read_variable("BROWSER").or(display.map(|_| "xdg-open".into()));
    browser.filter(|_| read_variable("SSH_CONNECTION").is_none())
}

fn open_page(browser: &str, page: &Url) {
    print_message(format!(
        "Continue in a browser on this machine, or run `stagger login --no-browser`:\n\n  {page}\n"
    ));
    let mut command = Command::new(browser);
    command.arg(page.as_str()).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    if let Err(error) = command.spawn() {
        print_message(format!("warning: cannot start {browser} ({error}): open the link yourself"));
    }
}

#[derive(Deserialize)]
struct CodeParams {
    code: String,
}

/// Serves `listener` until it receives a code that the server accepts. Any local process or web page can send it another code.
async fn receive_valid_code(
    listener: TcpListener,
    redeem_code: impl AsyncFn(String) -> Result<LoginResponse, ClientError>,
) -> Result<LoginResponse> {
    let (sender, mut receiver) = mpsc::channel(1);
    let handle_redirect = async move |Query(CodeParams { code })| {
        sender.send(code).await.ok();
        "`stagger login` has received the code. Close this tab, and return to the terminal."
    };
    // The task continues while the code is redeemed, so that the browser receives the response.
    tokio::spawn(
        axum::serve(listener, Router::new().route("/", get(handle_redirect))).into_future(),
    );
    let deadline = Instant::now() + BROWSER_TIMEOUT;
    while let Ok(Some(code)) = timeout_at(deadline, receiver.recv()).await {
        match redeem_code(code).await {
            Err(ClientError::Rejected(
                error @ ServerRequestError::ErrorResponse {
                    status: StatusCode::UNAUTHORIZED, ..
                },
            )) => {
                print_message(format!(
                    "warning: still waiting for the browser, because the server rejected a code ({error})"
                ));
            }
            result => return Ok(result?),
        }
    }
    bail!("timed out waiting for the browser: run `stagger login` again")
}

fn prompt_for_code(page: &Url) -> Result<String> {
    print_message(format!(
        "Open this link in a browser on any machine:\n\n  {page}\n\nThen paste the code that it shows:"
    ));
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    ensure!(!line.trim().is_empty(), "no code was entered: run `stagger login` again");
    Ok(line.trim().into())
}

impl LogoutArgs {
    pub async fn log_out_user(self) -> Result<()> {
        if self.user.is_some() || self.all_users {
            let params = UserParams { user: self.user, all_users: self.all_users };
            let response = self.connection.create_client()?.end_user_sessions(&params).await?;
            let sessions = format_count(response.changed, "session");
            let user = params.user.as_deref().unwrap_or("all users");
            print_message(format!("ended {sessions} of {user}"));
            return Ok(());
        }
        let urls_by_token = saved_login::list_logins(self.connection.get_urls());
        urls_by_token.values().flatten().try_for_each(saved_login::delete_login)?;
        let message = if urls_by_token.is_empty() { "no login is saved" } else { "signed out" };
        for (token, urls) in urls_by_token {
            end_session(&self.connection, urls, token).await.context(
                "the login was deleted from this machine, but its session lasts until it expires",
            )?;
        }
        print_message(message);
        Ok(())
    }
}
