//! Keeps components from acting on a restore of which they have seen only part.
//!
//! A restore is one commit, but each kind reaches a component by a watch of its own. So components may not write
//! from just before the commit until they have read every pending event of every watch. Otherwise the garbage collector
//! could see a pod before its owner, and delete it. A refused component retries later.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coracle_api::{Clock, Reason, ResourceId, Result, Status};
use coracle_registry::attributes::Verb;
use tokio::sync::{Mutex, MutexGuard, broadcast, mpsc};

/// How long a restore waits for watches to be read. A component that takes longer is stuck or partitioned.
const WATCH_TIMEOUT: Duration = Duration::from_secs(5);
/// Writes are refused for this much longer, to catch one that was decided on just before the last watch was read.
const GRACE_PERIOD: Duration = Duration::from_millis(2);

/// Each component's watch receives one of these after a restore, and drops it once it has no more events to deliver.
pub(crate) type Acknowledgement = mpsc::Sender<()>;

/// Refuses the writes of components while a restore is in progress.
pub(crate) struct RestoreBarrier {
    /// Lets only one restore run at a time.
    exclusive: Mutex<()>,
    is_restoring: AtomicBool,
    /// Tells the components' watches that a restore has been committed.
    commits: broadcast::Sender<Acknowledgement>,
}

impl Default for RestoreBarrier {
    fn default() -> Self {
        Self { exclusive: Mutex::new(()), is_restoring: AtomicBool::new(false), commits: broadcast::Sender::new(1) }
    }
}

/// Components' writes are refused until this is dropped.
pub(crate) struct RestoreGuard<'a> {
    barrier: &'a RestoreBarrier,
    _exclusive: MutexGuard<'a, ()>,
}

impl RestoreBarrier {
    /// Waits for any other restore to end, and then starts to refuse components' writes.
    pub(crate) async fn begin(&self) -> RestoreGuard<'_> {
        let exclusive = self.exclusive.lock().await;
        self.is_restoring.store(true, Ordering::SeqCst);
        RestoreGuard { barrier: self, _exclusive: exclusive }
    }

    /// Refuses a component's write during a restore. Leases are exempt, so that heartbeats and leader election go on.
    pub(crate) fn check_request(&self, verb: Verb, resource: &ResourceId) -> Result<()> {
        let is_allowed = || matches!(verb, Verb::Get | Verb::List | Verb::Watch) || resource.plural == "leases";
        if self.is_restoring.load(Ordering::SeqCst) && !is_allowed() {
            let status = Status::new(Reason::Other("Restoring".into()), "a snapshot is being restored");
            return Err(Status { code: 503, ..status });
        }
        Ok(())
    }

    /// Returns a receiver that gets an [`Acknowledgement`] after each restore's commit.
    pub(crate) fn subscribe(&self) -> broadcast::Receiver<Acknowledgement> {
        self.commits.subscribe()
    }
}

impl RestoreGuard<'_> {
    /// Waits until the components have read the restored objects from their watches, and then lets them write again.
    pub(crate) async fn release_after_delivery(self) {
        let (acknowledgement, mut all_dropped) = mpsc::channel(1);
        if self.barrier.commits.send(acknowledgement).is_ok() {
            let _ = tokio::time::timeout(WATCH_TIMEOUT, all_dropped.recv()).await;
            Clock::system().sleep(GRACE_PERIOD).await;
        }
    }
}

impl Drop for RestoreGuard<'_> {
    fn drop(&mut self) {
        self.barrier.is_restoring.store(false, Ordering::SeqCst);
    }
}
