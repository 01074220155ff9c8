//! Keeps what a controller has worked out about an owner's members from one reconcile to the next.
//!
//! A rollout reconciles its owner once for each pod. If each reconcile visited every pod, the cost of the rollout would
//! grow with the square of their number. So the first reconcile builds a summary from the caches, and later ones apply
//! only what the [`ChangeLog`] names.

mod change_log;

use std::collections::HashMap;
use std::sync::Arc;

use coracle_client::{Subscription, UntypedInformer, WorkQueue};
use coracle_objects::ObjectMeta;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

pub(crate) use self::change_log::ChangeLog;

/// Nobody waits for the lock, because an owner is never reconciled twice at once.
type Shared<S> = Arc<tokio::sync::Mutex<S>>;

/// A summary of type `S` for each owner of one kind. It is dropped when the owner is deleted.
pub(crate) struct Summaries<S> {
    pub(crate) changes: ChangeLog,
    owners: UntypedInformer,
    by_uid: Arc<Mutex<HashMap<String, Shared<S>>>>,
    _subscription: Subscription,
}

impl<S: Send + 'static> Summaries<S> {
    pub(crate) fn new(owners: &UntypedInformer, queue: &WorkQueue) -> Self {
        let changes = ChangeLog::new(queue.clone());
        let by_uid = Arc::<Mutex<HashMap<_, _>>>::default();
        let _subscription = owners.on_untyped_change_without_replay({
            let changes = changes.clone();
            let by_uid = by_uid.clone();
            move |before, after| {
                if let (Some(owner), None) = (before, after) {
                    by_uid.lock().remove(&owner.metadata().uid);
                    changes.close(&owner.metadata().uid);
                }
            }
        });
        Self { changes, owners: owners.clone(), by_uid, _subscription }
    }

    /// Returns the summary that the owner's last reconcile left.
    pub(crate) fn get(&self, owner: &ObjectMeta) -> Option<OwnedMutexGuard<S>> {
        self.by_uid.lock().get(&owner.uid)?.clone().try_lock_owned().ok()
    }

    /// Gives the owner a new summary. Every change that `build` does not see in the caches will be in the log.
    pub(crate) fn replace<F: FnOnce() -> S>(
        &self,
        owner: &ObjectMeta,
        build: F,
    ) -> impl Future<Output = OwnedMutexGuard<S>> + use<S, F> {
        self.changes.open(owner);
        let shared = Arc::new(tokio::sync::Mutex::new(build()));
        // If the owner has just left the cache, the handler that forgets it may have run already.
        let mut by_uid = self.by_uid.lock();
        if self.owners.get_untyped(&owner.key()).is_some_and(|cached| cached.metadata().uid == owner.uid) {
            by_uid.insert(owner.uid.clone(), shared.clone());
        } else {
            self.changes.close(&owner.uid);
        }
        shared.lock_owned()
    }
}
