//! Keeps each owner's [`OwnedPods`] from one reconcile to the next, and feeds it only the pods that have changed.
//!
//! A rollout reconciles its owner once for each pod. If each reconcile visited every pod, the cost of the rollout would
//! grow with the square of their number.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Result, Time};
use coracle_client::{Subscription, UntypedInformer, WorkQueue};
use coracle_objects::{ObjectMeta, Pod};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;

use super::change_log::ChangeLog;
use super::owned_pods::{OwnedPods, PodSummary};
use super::owner::AnyOwner;
use super::ref_manager::{ChildFilter, ControllerRefManager};

/// One owner's pods. It dereferences to them.
pub(crate) struct TrackedPods<S> {
    /// Only a ReplicationController's selector can change, and it is nothing but these labels.
    selector: Option<Labels>,
    pods: OwnedPods<S>,
    /// The pods that have changed since they were last checked against the selector.
    unclaimed: BTreeSet<String>,
}

impl<S> Deref for TrackedPods<S> {
    type Target = OwnedPods<S>;

    fn deref(&self) -> &OwnedPods<S> {
        &self.pods
    }
}

impl<S> DerefMut for TrackedPods<S> {
    fn deref_mut(&mut self) -> &mut OwnedPods<S> {
        &mut self.pods
    }
}

/// Nobody waits for the lock, because an owner is never reconciled twice at once.
type SharedPods<S> = Arc<tokio::sync::Mutex<TrackedPods<S>>>;

/// The pods of all the owners of one kind.
pub(crate) struct PodTracker<S> {
    pub(crate) changes: ChangeLog,
    owners: UntypedInformer,
    /// By the owner's uid.
    by_owner: Arc<Mutex<HashMap<String, SharedPods<S>>>>,
    _subscriptions: [Subscription; 2],
}

impl<S: PodSummary> PodTracker<S> {
    pub(super) fn new(owners: &UntypedInformer, pods: &UntypedInformer, queue: &WorkQueue) -> Self {
        let changes = ChangeLog::new(queue.clone());
        let by_owner = Arc::<Mutex<HashMap<_, _>>>::default();
        let _subscriptions = [
            pods.on_untyped_change_without_replay({
                let changes = changes.clone();
                move |before, after| {
                    for pod in before.into_iter().chain(after).map(|pod| pod.metadata()) {
                        pod.controller().into_iter().for_each(|owner| changes.record_pod(&owner.uid, &pod.name));
                    }
                }
            }),
            owners.on_untyped_change_without_replay({
                let changes = changes.clone();
                let by_owner = by_owner.clone();
                move |before, after| {
                    if let (Some(owner), None) = (before, after) {
                        by_owner.lock().remove(&owner.metadata().uid);
                        changes.close(&owner.metadata().uid);
                    }
                }
            }),
        ];
        Self { changes, owners: owners.clone(), by_owner, _subscriptions }
    }

    /// Adopts and releases pods as [`ControllerRefManager::claim`] does, and returns those that `owner` then controls.
    /// They are all added to `empty` if this is the owner's first reconcile, or if its settings have changed.
    pub(crate) async fn claim(
        &self,
        children: &ControllerRefManager<Pod>,
        owner: &dyn AnyOwner,
        filter: ChildFilter<'_, Pod>,
        empty: OwnedPods<S>,
        now: Time,
    ) -> Result<OwnedMutexGuard<TrackedPods<S>>> {
        let meta = owner.owner_metadata();
        let kept = self.by_owner.lock().get(&meta.uid).and_then(|shared| shared.clone().try_lock_owned().ok());
        let is_usable = |kept: &OwnedMutexGuard<TrackedPods<S>>| {
            kept.selector.as_ref() == owner.child_labels() && kept.has_same_settings(&empty)
        };
        let mut tracked = match kept.filter(is_usable) {
            Some(kept) => kept,
            None => self.start(children, owner, empty, now).lock_owned().await,
        };
        self.refresh(children, meta, &mut tracked, now);
        let unclaimed = tracked.unclaimed.iter().filter_map(|name| tracked.get(name).cloned()).collect();
        children.claim_among(owner, unclaimed, filter).await?;
        tracked.unclaimed.clear();
        self.refresh(children, meta, &mut tracked, now);
        Ok(tracked)
    }

    /// Brings an owner's pods up to date. They then show the writes that have returned.
    pub(crate) fn refresh(
        &self,
        children: &ControllerRefManager<Pod>,
        owner: &ObjectMeta,
        tracked: &mut TrackedPods<S>,
        now: Time,
    ) {
        let is_owned = |pod: &Arc<Pod>| pod.metadata.controller().is_some_and(|controller| controller.uid == owner.uid);
        for name in self.changes.take_pods(&owner.uid) {
            tracked.set(&name, children.get(&ObjectKey::new(&owner.namespace, &name)).filter(is_owned), now);
            tracked.unclaimed.insert(name);
        }
        tracked.advance_to(now);
    }

    fn start(
        &self,
        children: &ControllerRefManager<Pod>,
        owner: &dyn AnyOwner,
        mut pods: OwnedPods<S>,
        now: Time,
    ) -> SharedPods<S> {
        let meta = owner.owner_metadata();
        self.changes.open(meta);
        let mut unclaimed = BTreeSet::new();
        for pod in children.controlled_by(meta) {
            pods.set(&pod.metadata.name, Some(pod.clone()), now);
            unclaimed.insert(pod.metadata.name.clone());
        }
        let tracked = TrackedPods { selector: owner.child_labels().cloned(), pods, unclaimed };
        let shared = Arc::new(tokio::sync::Mutex::new(tracked));
        // If the owner has just left the cache, the handler that forgets it may have run already.
        let mut by_owner = self.by_owner.lock();
        if self.owners.get_untyped(&meta.key()).is_some_and(|cached| cached.metadata().uid == meta.uid) {
            by_owner.insert(meta.uid.clone(), shared.clone());
        } else {
            self.changes.close(&meta.uid);
        }
        shared
    }
}
