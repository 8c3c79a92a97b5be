//! The leader's I/O. [`stagger_state::LeaderProposer`] and [`stagger_state::Publisher`] make the decisions.

mod large_inputs;
mod leadership_transfer;
mod notify;
mod publish;
mod session;
mod worker_access;

pub(crate) use leadership_transfer::transfer_leadership;
pub(crate) use session::{LeaderHandle, run_leadership_loop};
