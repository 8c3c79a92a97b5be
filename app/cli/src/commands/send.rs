use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use stagger_bus::{MessageBus, TriggerMessage, generate_random_u64};
use stagger_model::text::escape_text_for_terminal;

use crate::daemon::NatsFlags;
use crate::local;
use crate::output::print_line;

/// All attempts use the same message ID, so retries cause no duplicate launches.
const MAX_SEND_ATTEMPTS: u32 = 5;
const RETRY_DELAY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct SendMessageArgs {
    subject: String,
    /// The value of STAGGER_MESSAGE. For a job with params it must be a JSON object, whose fields set them
    #[arg(default_value = "")]
    body: String,
    /// The deduplication ID: messages with the same ID within ten minutes launch once [default: random]
    #[arg(long, value_parser = parse_message_id)]
    id: Option<String>,
    #[arg(long, env = "STAGGER_NATS", value_name = "URL", hide_env_values = true)]
    nats: String,
    #[command(flatten)]
    nats_flags: NatsFlags,
}

#[derive(Deserialize)]
struct SendMessageResponse {
    launches: Vec<String>,
    errors: Vec<String>,
}

fn parse_message_id(id: &str) -> Result<String, String> {
    match id.char_indices().find(|(_, character)| !character.is_ascii_graphic()) {
        None => Ok(id.into()),
        Some((offset, character)) => Err(format!(
            "--id must be printable ASCII with no spaces, but contains {character:?} at byte offset {offset}"
        )),
    }
}

impl SendMessageArgs {
    pub async fn send_message(self) -> Result<()> {
        let token = local::read_environment_token()
            .or_else(local::read_saved_token)
            .context("set STAGGER_TOKEN to a token with permission to trigger the job: `stagger login` cannot sign messages")?
            .parse()?;
        let id = self.id.unwrap_or_else(|| format!("{:016x}", generate_random_u64()));
        let message = TriggerMessage::create_signed_message(
            self.subject,
            id,
            self.body.into(),
            &token,
            stagger_system::get_current_time(),
        );
        let bus = MessageBus::connect_nats_once(&self.nats_flags.into_options(self.nats)?).await?;
        let mut response = bus.send_trigger(&message).await;
        for _ in 1..MAX_SEND_ATTEMPTS {
            if response.is_err() {
                tokio::time::sleep(RETRY_DELAY).await;
                response = bus.send_trigger(&message).await;
            }
        }
        let reply = response?;
        let SendMessageResponse { launches, errors } = serde_json::from_slice(&reply).with_context(|| {
            format!(
                "the NATS reply of {} bytes is not a valid Stagger response: expected a JSON object with `launches` and `errors`",
                reply.len()
            )
        })?;
        launches.iter().try_for_each(|launch| print_line(escape_text_for_terminal(launch)))?;
        ensure!(errors.is_empty(), "{}", escape_text_for_terminal(&errors.join("; ")));
        Ok(())
    }
}
