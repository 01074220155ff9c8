//! The test controls: faults, the journal and snapshots.

mod chaos;
mod fault;
mod faults;
mod journal;
mod loading;
mod restore;
mod role;
mod service;
mod snapshot;
mod visit;
mod watch;
mod writes;

use std::sync::OnceLock;

use coracle_api::Time;
use futures::future::BoxFuture;
use parking_lot::Mutex;

pub(crate) use self::service::Service;
pub(crate) use self::visit::{Visit, committed, finish, named, needs};
pub(crate) use self::watch::disturb;
pub use self::writes::RecentWrite;

type JumpClock = Box<dyn Fn(Time) -> BoxFuture<'static, anyhow::Result<()>> + Send + Sync>;

/// All that the controls remember.
#[derive(Default)]
pub(crate) struct Controls {
    faults: faults::Faults,
    journal: Mutex<journal::Journal>,
    loading: loading::Loading,
    pub(crate) writes: Mutex<writes::Writes>,
    /// Set where components share the server's clock.
    pub(crate) jump_clock: OnceLock<JumpClock>,
}

impl Controls {
    /// A sentence for each fault that is in force and has never matched.
    pub(crate) fn unmatched_faults(&self) -> Vec<String> {
        self.explain_unmatched(self.faults.unmatched())
    }

    fn explain_unmatched(&self, descriptions: Vec<String>) -> Vec<String> {
        let explain =
            |fault| format!("the fault {fault} never matched a request; {}", self.journal.lock().clients_seen());
        descriptions.into_iter().map(explain).collect()
    }
}
