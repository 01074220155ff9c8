//! Keeps components from acting on a restore of which they have seen only part.
//!
//! A restore is one commit, but each kind reaches a component by a watch of its own. So components may not write
//! from just before the commit until each of their watches has been read to its end. They try again later.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coracle_api::{Clock, Reason, ResourceId, Result, Status};
use coracle_registry::attributes::Verb;
use tokio::sync::{Mutex, MutexGuard, broadcast, mpsc};

/// A watch that is not read in this time belongs to a component that is stuck or cut off.
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
/// For a write that was decided on just before the last watch was read.
const GRACE: Duration = Duration::from_millis(2);

/// Dropped by a watch that has nothing more to hand over.
pub(crate) type Receipt = mpsc::Sender<()>;

pub(crate) struct Loading {
    turn: Mutex<()>,
    is_under_way: AtomicBool,
    restores: broadcast::Sender<Receipt>,
}

impl Default for Loading {
    fn default() -> Self {
        Self { turn: Mutex::new(()), is_under_way: AtomicBool::new(false), restores: broadcast::Sender::new(1) }
    }
}

/// Holds components off until it is dropped.
pub(crate) struct Hold<'a> {
    loading: &'a Loading,
    _turn: MutexGuard<'a, ()>,
}

impl Loading {
    pub(crate) async fn hold(&self) -> Hold<'_> {
        let turn = self.turn.lock().await;
        self.is_under_way.store(true, Ordering::SeqCst);
        Hold { loading: self, _turn: turn }
    }

    /// Judges a component's request. Heartbeats go on.
    pub(crate) fn admit(&self, verb: Verb, resource: &ResourceId) -> Result<()> {
        let is_harmless = || matches!(verb, Verb::Get | Verb::List | Verb::Watch) || resource.plural == "leases";
        if self.is_under_way.load(Ordering::SeqCst) && !is_harmless() {
            let refusal = Status::new(Reason::Other("Restoring".into()), "a snapshot is being restored");
            return Err(Status { code: 503, ..refusal });
        }
        Ok(())
    }

    pub(crate) fn restores(&self) -> broadcast::Receiver<Receipt> {
        self.restores.subscribe()
    }
}

impl Hold<'_> {
    pub(crate) async fn release_once_seen(self) {
        let (receipt, mut all_dropped) = mpsc::channel(1);
        if self.loading.restores.send(receipt).is_ok() {
            let _ = tokio::time::timeout(WATCH_TIMEOUT, all_dropped.recv()).await;
            Clock::system().sleep(GRACE).await;
        }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.loading.is_under_way.store(false, Ordering::SeqCst);
    }
}
