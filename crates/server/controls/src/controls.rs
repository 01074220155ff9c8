//! The state of one server's controls.

use std::sync::OnceLock;

use coracle_api::Time;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::faults::Faults;
use crate::journal::Journal;
use crate::loading::Loading;
use crate::writes::{RecentWrite, Writes};

type JumpClock = Box<dyn Fn(Time) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

/// The faults, the journal and the recent writes of one server. It is the server's interceptor.
#[derive(Default)]
pub struct Controls {
    pub(crate) faults: Faults,
    pub(crate) journal: Mutex<Journal>,
    pub(crate) loading: Loading,
    pub(crate) writes: Mutex<Writes>,
    /// Set where components share the server's clock.
    pub(crate) jump_clock: OnceLock<JumpClock>,
}

impl Controls {
    /// The last few hundred writes that changed something, oldest first.
    pub fn recent_writes(&self) -> Vec<RecentWrite> {
        self.writes.lock().oldest_first()
    }

    /// A sentence for each fault that is in force and has never matched.
    pub fn unmatched_faults(&self) -> Vec<String> {
        self.explain_unmatched(self.faults.unmatched())
    }

    /// Makes a restore move the clock through `jump`. Components in the server's process need time to answer a jump.
    pub fn jump_clock_with(
        &self,
        jump: impl Fn(Time) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync + 'static,
    ) {
        self.jump_clock.get_or_init(|| Box::new(jump));
    }

    pub(crate) fn explain_unmatched(&self, descriptions: Vec<String>) -> Vec<String> {
        let explain =
            |fault| format!("the fault {fault} never matched a request; {}", self.journal.lock().clients_seen());
        descriptions.into_iter().map(explain).collect()
    }
}
