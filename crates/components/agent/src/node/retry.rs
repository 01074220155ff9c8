//! Waits between the attempts of an API call that the agent cannot do without.

use coracle_api::Status;
use coracle_client::Backoff;

use crate::agent::Agent;

/// The back-off between attempts. Each distinct error is logged once, so that an outage does not flood the log.
#[derive(Default)]
pub(super) struct Retry {
    backoff: Backoff,
    last_error: Option<Status>,
}

impl Retry {
    /// Waits before the next attempt. `task` says what failed, for the log.
    pub(super) async fn wait_after(&mut self, error: Status, agent: &Agent, task: &str) {
        if self.last_error.as_ref() != Some(&error) && !error.is_conflict() && !error.is_not_found() {
            tracing::warn!(node = agent.machine.name, error = error.to_string(), "cannot {task}; will keep trying");
        }
        self.last_error = Some(error);
        // A test that restores a partitioned node should not have to wait out the back-off.
        let mut resyncs = agent.machine.simulation.subscribe_to_resyncs();
        tokio::select! {
            () = self.backoff.wait() => {}
            _ = resyncs.changed() => {}
        }
    }
}
