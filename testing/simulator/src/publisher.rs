//! Performs the actions of the production [`Publisher`] on the models of NATS and Raft.

use std::time::Duration;

use stagger_state::{
    OutboxCommand, Publisher, PublisherAction, PublisherContext, PublisherInput, StreamStatus,
};

use crate::nats::StreamRequest;
use crate::server::SimulatedServer;
use crate::simulation::Simulation;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// The condition that completes the publisher's current action.
enum PendingAction {
    Completed(PublisherInput),
    Request { request_id: u64, deadline: Duration, timeout_input: PublisherInput },
    Probe { deadline: Duration },
    Sleep { deadline: Duration },
    Entry { applied_count: usize, deadline: Duration },
    Commit,
}

pub struct PublisherDriver {
    publisher: Publisher,
    pending_action: PendingAction,
    submitted_commands: Vec<OutboxCommand>,
    has_unapplied_commands: bool,
}

impl Default for PublisherDriver {
    fn default() -> Self {
        Self {
            publisher: Publisher::default(),
            pending_action: PendingAction::Completed(PublisherInput::Done),
            submitted_commands: Vec::new(),
            has_unapplied_commands: false,
        }
    }
}

impl PublisherDriver {
    pub fn get_stream_status(&self) -> &StreamStatus {
        self.publisher.get_stream_status()
    }

    pub fn take_commands(&mut self) -> Vec<OutboxCommand> {
        std::mem::take(&mut self.submitted_commands)
    }

    pub fn finish_round(&mut self) {
        self.has_unapplied_commands = !self.submitted_commands.is_empty();
    }

    pub fn receive_response(&mut self, response_id: u64, response: PublisherInput) {
        if matches!(self.pending_action, PendingAction::Request { request_id, .. } if request_id == response_id)
        {
            self.pending_action = PendingAction::Completed(response);
        }
    }

    fn submit_command(&mut self, command: OutboxCommand) -> PendingAction {
        self.submitted_commands.push(command);
        self.has_unapplied_commands = true;
        PendingAction::Completed(PublisherInput::Done)
    }

    /// Returns the result of the current action if the action is complete.
    fn poll_input(&self, now: Duration, current_applied_count: usize) -> Option<PublisherInput> {
        let is_done = match &self.pending_action {
            PendingAction::Completed(input) => return Some(input.clone()),
            PendingAction::Request { deadline, timeout_input, .. } => {
                return (now >= *deadline).then(|| timeout_input.clone());
            }
            PendingAction::Probe { deadline } => {
                return (now >= *deadline).then_some(PublisherInput::Probed(None));
            }
            PendingAction::Sleep { deadline } => now >= *deadline,
            PendingAction::Entry { applied_count, deadline } => {
                now >= *deadline || current_applied_count != *applied_count
            }
            PendingAction::Commit => !self.has_unapplied_commands,
        };
        is_done.then_some(PublisherInput::Done)
    }
}

impl Simulation {
    /// Runs the publisher of server `index` until one of its actions must wait.
    pub fn step_publisher(&mut self, index: usize) {
        let (now, is_leader) = (self.now, self.log.leader == Some(index) && self.has_quorum(index));
        let SimulatedServer {
            replica,
            applied_count,
            leader_session: Some(leader_session),
            link,
            ..
        } = &mut self.servers[index]
        else {
            return;
        };
        let context = PublisherContext {
            uptime: now,
            connection_id: self.nats.get_connection_id(link, now),
            read_outbox: &|| replica.state.outbox.clone(),
            read_identity: &|| replica.state.get_cluster_identity(),
        };
        let mut send_request = |request, timeout_input| PendingAction::Request {
            request_id: self.nats.send_request(index, request, now, &mut self.rng),
            deadline: now + REQUEST_TIMEOUT,
            timeout_input,
        };
        let create_error = || String::from("the request timed out");
        let driver = &mut leader_session.publisher;
        while let Some(input) = driver.poll_input(now, *applied_count) {
            driver.pending_action = match driver.publisher.handle_input(input, &context) {
                PublisherAction::ConfirmLeadership => {
                    PendingAction::Completed(PublisherInput::LeadershipChecked { is_leader })
                }
                PublisherAction::InspectStream(cluster) => send_request(
                    StreamRequest::Inspect(cluster),
                    PublisherInput::Failed(create_error()),
                ),
                // No server of an earlier epoch is running.
                PublisherAction::Probe { timeout, .. } => {
                    PendingAction::Probe { deadline: now + timeout }
                }
                PublisherAction::ReadMessages(sequences) => send_request(
                    StreamRequest::ReadMessages(sequences),
                    PublisherInput::Failed(create_error()),
                ),
                PublisherAction::Publish { writer, first_sequence, launches } => send_request(
                    StreamRequest::from_launches(writer, first_sequence, &launches),
                    PublisherInput::Published { stored_count: 0, error: Some(create_error()) },
                ),
                PublisherAction::Submit(command) => driver.submit_command(command),
                PublisherAction::SubmitMessageLoss(command) => {
                    self.coverage.record_event("message loss detected");
                    driver.submit_command(command)
                }
                PublisherAction::WaitForCommit => PendingAction::Commit,
                PublisherAction::WaitForEntry { timeout } => {
                    PendingAction::Entry { applied_count: *applied_count, deadline: now + timeout }
                }
                PublisherAction::Sleep(duration) => {
                    PendingAction::Sleep { deadline: now + duration }
                }
            };
        }
    }
}
