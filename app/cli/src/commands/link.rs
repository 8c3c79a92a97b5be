use anyhow::Result;

use crate::connection::ConnectionFlags;
use crate::output::print_line;

#[derive(clap::Args)]
pub struct SignInLinkArgs {
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl SignInLinkArgs {
    pub async fn print_sign_in_link(self) -> Result<()> {
        print_line(self.connection.create_client()?.create_sign_in_link().await?)
    }
}
