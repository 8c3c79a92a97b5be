use std::time::Duration;

use anyhow::Result;
use stagger_api::{CreateTokenBody, TokenSummary};
use stagger_model::{JobName, Role, Team, TeamRole, parse_duration};

use super::lists::ListFlags;
use crate::connection::ConnectionFlags;
use crate::output::{OutputColumn, format_cell, print_line, print_message, print_warnings};

const TOKEN_COLUMNS: &[OutputColumn<TokenSummary>] = &[
    OutputColumn { name: "name", format_cell: |token| format_cell(&token.grant.name) },
    OutputColumn { name: "role", format_cell: |token| format_cell(&token.grant.role) },
    OutputColumn { name: "team", format_cell: |token| format_cell(&token.grant.team) },
    OutputColumn { name: "created_at", format_cell: |token| format_cell(&token.created_at) },
    OutputColumn { name: "grants", format_cell: |token| token.grant.format_team_roles() },
    OutputColumn { name: "expires_at", format_cell: |token| format_cell(&token.grant.expires_at) },
    OutputColumn { name: "state", format_cell: |token| format_cell(&token.state) },
];

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct TokenArgs {
    #[command(subcommand)]
    action: Option<TokenAction>,
    #[command(flatten)]
    list: ListFlags,
}

#[derive(clap::Subcommand)]
enum TokenAction {
    /// List tokens (the default)
    List(ListFlags),
    /// Create a token, and print it. During a rotation, the name and grants of an existing token reissue that token
    Create {
        /// The token name, which is recorded as the actor in the audit table
        name: JobName,
        /// The token's role: read, operate, deploy, worker or admin
        #[arg(long, required_unless_present = "grant")]
        role: Option<Role>,
        /// Restrict --role to this team's jobs
        #[arg(long)]
        team: Option<Team>,
        /// A role for one team, or for all teams with `*`. Repeat it to combine roles, instead of --role and --team
        #[arg(long, value_name = "ROLE:TEAM", conflicts_with_all = ["role", "team"])]
        grant: Vec<TeamRole>,
        /// The token's lifetime, such as 90d [default: unlimited]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        expires_in: Option<Duration>,
        #[command(flatten)]
        connection: ConnectionFlags,
    },
    /// Revoke a token, with immediate effect on all servers
    Revoke {
        name: JobName,
        #[command(flatten)]
        connection: ConnectionFlags,
    },
}

impl TokenArgs {
    pub async fn execute_token_action(self) -> Result<()> {
        match self.action.unwrap_or(TokenAction::List(self.list)) {
            TokenAction::List(ListFlags { listing, connection }) => {
                listing.print_rows(connection.create_client()?.list_tokens().await?, TOKEN_COLUMNS)
            }
            TokenAction::Create { name, role, team, grant, expires_in, connection } => {
                let expires_in_seconds = expires_in.map(|lifetime| lifetime.as_secs());
                let body = CreateTokenBody { name, role, team, grants: grant, expires_in_seconds };
                let response = connection.create_client()?.create_token(&body).await?;
                print_warnings(&response.warnings);
                print_message("Save this token: it is not shown again.");
                print_line(response.token)
            }
            TokenAction::Revoke { name, connection } => {
                connection.create_client()?.revoke_token(&name).await?;
                print_message(format!("revoked {name}"));
                Ok(())
            }
        }
    }
}
