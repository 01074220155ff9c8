//! Keeps each owner's [`OwnedPods`] from one reconcile to the next, and feeds it only the pods that have changed.

use std::collections::BTreeSet;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Result, Time};
use coracle_client::{Subscription, UntypedInformer, WorkQueue};
use coracle_objects::{ObjectMeta, Pod};
use tokio::sync::OwnedMutexGuard;

use super::owned_pods::{OwnedPods, PodSummary};
use super::owner::AnyOwner;
use super::ref_manager::{ChildFilter, ControllerRefManager};
use crate::summaries::{ChangeLog, Summaries};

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

/// The pods of all the owners of one kind.
pub(crate) struct PodTracker<S> {
    summaries: Summaries<TrackedPods<S>>,
    _subscription: Subscription,
}

impl<S: PodSummary> PodTracker<S> {
    pub(super) fn new(owners: &UntypedInformer, pods: &UntypedInformer, queue: &WorkQueue) -> Self {
        let summaries = Summaries::new(owners, queue);
        let changes = summaries.changes.clone();
        let _subscription = pods.on_untyped_change_without_replay(move |before, after| {
            for pod in before.into_iter().chain(after).map(|pod| pod.metadata()) {
                pod.controller().into_iter().for_each(|owner| changes.record_member(&owner.uid, &pod.name));
            }
        });
        Self { summaries, _subscription }
    }

    pub(crate) fn changes(&self) -> &ChangeLog {
        &self.summaries.changes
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
        let is_usable = |kept: &OwnedMutexGuard<TrackedPods<S>>| {
            kept.selector.as_ref() == owner.child_labels() && kept.has_same_settings(&empty)
        };
        let mut tracked = match self.summaries.get(meta).filter(is_usable) {
            Some(kept) => kept,
            None => self.summaries.replace(meta, || read_all(children, owner, empty, now)).await,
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
        for name in self.changes().take_members(&owner.uid) {
            tracked.set(&name, children.get(&ObjectKey::new(&owner.namespace, &name)).filter(is_owned), now);
            tracked.unclaimed.insert(name);
        }
        tracked.advance_to(now);
    }
}

fn read_all<S: PodSummary>(
    children: &ControllerRefManager<Pod>,
    owner: &dyn AnyOwner,
    mut pods: OwnedPods<S>,
    now: Time,
) -> TrackedPods<S> {
    let mut unclaimed = BTreeSet::new();
    for pod in children.controlled_by(owner.owner_metadata()) {
        pods.set(&pod.metadata.name, Some(pod.clone()), now);
        unclaimed.insert(pod.metadata.name.clone());
    }
    TrackedPods { selector: owner.child_labels().cloned(), pods, unclaimed }
}
