//! Renders the pages that precede a session. They inline their stylesheet and icon, because assets require authentication.

use axum::http::StatusCode;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::response::{Html, IntoResponse, Response};
use stagger_bus::generate_random_u64;

use super::cli_login::CliLoginRequest;
use crate::error::ApiError;
use crate::state::AppState;

struct SignInPage {
    status: StatusCode,
    error_message: String,
    content_html: String,
    /// Browsers apply `form-action` to redirects too, and a provider may redirect to any upstream provider.
    redirects_to_provider: bool,
}

/// Renders the form whose successful submission redirects to `destination`.
pub(in crate::web) fn render_sign_in_form(
    app: &AppState,
    destination: &str,
    error: Option<ApiError>,
) -> Response {
    let destination = render_hidden_field("destination", destination);
    let (sso_form, token_focus, token_button) = match app.sso {
        Some(_) => (
            render_sso_form("/sign-in/sso", &destination, "Sign in with SSO", error.as_ref()),
            "",
            "<button>Sign in with a token</button>",
        ),
        None => (String::new(), " autofocus", r#"<button class="primary">Sign in</button>"#),
    };
    let content_html = format!(
        r#"{sso_form}<form method="post" action="/sign-in">{destination}
<label>Token <input name="token" type="password" autocomplete="current-password" required{token_focus}></label>
{token_button}
<p>Or run <code>stagger link</code>, and open the link that it prints.</p>
</form>"#
    );
    let page = SignInPage::new(StatusCode::UNAUTHORIZED, error, content_html);
    SignInPage { redirects_to_provider: app.sso.is_some(), ..page }.into_response()
}

/// Asks for confirmation, so that merely opening a link never issues a credential.
pub(super) fn render_cli_form(request: &CliLoginRequest, error: Option<ApiError>) -> Response {
    let port = request.port.map(|port| render_hidden_field("port", &port.to_string()));
    let fields = render_hidden_field("challenge", &request.challenge) + &port.unwrap_or_default();
    let content_html = format!(
        "<h2>Sign in to the command line</h2>
<p>Continue only if you have just run <code>stagger login</code> yourself. If someone sent you this link, close it.</p>
{}",
        render_sso_form("/sign-in/cli", &fields, "Continue with SSO", error.as_ref())
    );
    let page = SignInPage::new(StatusCode::OK, error, content_html);
    SignInPage { redirects_to_provider: true, ..page }.into_response()
}

pub(super) fn render_cli_code(user: &str, code: &str) -> Response {
    let content_html = format!(
        "<h2>Paste this code into your terminal</h2>
<output>{}</output>
<p>It signs <code>stagger login</code> in as {}. Never send it to another person.</p>",
        escape_html(code),
        escape_html(user)
    );
    SignInPage::new(StatusCode::OK, None, content_html).into_response()
}

/// The provider remembers a rejected account, so a rejection adds a button that requests another.
fn render_sso_form(action: &str, fields: &str, label: &str, error: Option<&ApiError>) -> String {
    let switch_button = match error.map(|error| error.status) {
        Some(StatusCode::FORBIDDEN) => {
            r#"<button name="switch_account" value="true">Use another account</button>"#
        }
        _ => "",
    };
    format!(
        r#"<form method="post" action="{action}">{fields}<button class="primary" autofocus>{label}</button>{switch_button}</form>"#
    )
}

fn render_hidden_field(name: &str, value: &str) -> String {
    format!(r#"<input type="hidden" name="{name}" value="{}">"#, escape_html(value))
}

/// Renders the values that `message` encloses in backticks as code.
fn render_message(message: &str) -> String {
    let render_part = |(index, part)| match index % 2 {
        0 => escape_html(part),
        _ => format!("<code>{}</code>", escape_html(part)),
    };
    message.split('`').enumerate().map(render_part).collect()
}

/// Also escapes `{`, which starts a placeholder of the template.
fn escape_html(text: &str) -> String {
    let escape_character = |character| match character {
        '&' | '<' | '>' | '"' | '{' => format!("&#{};", u32::from(character)),
        _ => character.to_string(),
    };
    text.chars().map(escape_character).collect()
}

impl SignInPage {
    fn new(default_status: StatusCode, error: Option<ApiError>, content_html: String) -> Self {
        Self {
            status: error.as_ref().map_or(default_status, |error| error.status),
            error_message: error.map_or_default(|error| error.to_string()),
            content_html,
            redirects_to_provider: false,
        }
    }
}

impl IntoResponse for SignInPage {
    fn into_response(self) -> Response {
        let nonce = format!("{:016x}{:016x}", generate_random_u64(), generate_random_u64());
        let form_action = if self.redirects_to_provider { "*" } else { "'self'" };
        let policy = format!(
            "default-src 'none'; style-src 'nonce-{nonce}'; img-src data:; form-action {form_action}; base-uri 'none'; frame-ancestors 'none'"
        );
        let page = include_str!("../../../web/sign-in.html")
            .replace("{nonce}", &nonce)
            .replace("{theme}", include_str!("../../../web/theme.css"))
            .replace("{icon}", include_str!("../../../web/icon.svg"))
            .replace("{problem}", &render_message(&self.error_message))
            .replace("{content}", &self.content_html);
        (self.status, [(CONTENT_SECURITY_POLICY, policy)], Html(page)).into_response()
    }
}
