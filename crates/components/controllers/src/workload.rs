//! What the controllers of owner kinds share: ReplicaSets, Deployments, StatefulSets, DaemonSets, Jobs and CronJobs.

mod backoff;
mod history;
mod owned_pods;
mod owner;
mod pod_control;
mod pod_tracker;
mod ref_manager;

use std::sync::Arc;

use coracle_api::{Clock, Profile, Result};
use coracle_client::{Context, EventRecorder, Requeue, WorkQueue};
use coracle_objects::{Pod, Resource};

pub(crate) use self::backoff::ReplacementBackoff;
pub(crate) use self::history::{ControllerRevision, REVISION_LABEL, RevisionControl, revision_of};
pub(crate) use self::owned_pods::{OwnedPod, OwnedPods, PodSummary};
pub(crate) use self::owner::{Owner, controller_key, creation_order};
use self::owner::{OwnerKind, Owners};
pub(crate) use self::pod_control::{BURST_REPLICAS, PodControl, pods_to_delete};
pub(crate) use self::pod_tracker::PodTracker;
use self::ref_manager::ControllerRefManager;
pub(crate) use self::ref_manager::index_by_controller;
use crate::cached_client::CachedClient;
use crate::requests::is_namespace_terminating;
use crate::setup::WORKERS;

/// The caches, queue and recorder of a controller whose objects of kind `O` own children of kind `C`.
pub(crate) struct ControllerBase<O, C> {
    pub(crate) owners: CachedClient<O>,
    pub(crate) children: ControllerRefManager<C>,
    pub(crate) queue: WorkQueue,
    pub(crate) events: EventRecorder,
    pub(crate) clock: Clock,
    pub(crate) profile: Profile,
}

impl<O: Owner, C: Resource> ControllerBase<O, C> {
    pub(crate) fn new(context: &Context) -> Self {
        let owners = CachedClient::<O>::new(context);
        let queue = context.queue(O::COMPONENT);
        let children = ControllerRefManager::new(context, Owners::new(&owners), &queue);
        Self {
            owners,
            children,
            queue,
            events: context.recorder(O::COMPONENT, ""),
            clock: context.clock.clone(),
            profile: context.profile,
        }
    }

    /// Starts managing the ControllerRevisions of the same owners.
    pub(crate) fn revision_control(&self, context: &Context) -> RevisionControl {
        RevisionControl::new(ControllerRefManager::new(context, Owners::new(&self.owners), &self.queue))
    }

    /// Reconciles each owner whenever it or a child changes. The caches then show all of this controller's writes.
    pub(crate) async fn run<F: Future<Output = Result<Requeue>> + Send>(&self, reconcile: impl Fn(Arc<O>) -> F + Sync) {
        let _subscription = self.owners.enqueue_changes(&self.queue);
        let reconcile = &reconcile;
        let reconcile_key = |key| async move {
            self.owners.wait_for_own_writes().await?;
            let Some(owner) = self.owners.get(&key) else { return Ok(Requeue::OnChange) };
            self.children.wait_for_own_writes().await?;
            match reconcile(owner).await {
                Err(error) if is_namespace_terminating(&error) => Ok(Requeue::OnChange),
                outcome => outcome,
            }
        };
        self.queue.run(WORKERS, reconcile_key).await;
    }

    /// Returns the children that name `owner` as their controller, ordered by name.
    pub(crate) fn children_of(&self, owner: &O) -> Vec<Arc<C>> {
        self.children.controlled_by(owner.meta())
    }

    /// Adopts the orphans that `owner` selects, releases the children that it does not, and returns its children.
    pub(crate) fn claim<'a>(&'a self, owner: &'a O) -> impl Future<Output = Result<Vec<Arc<C>>>> {
        self.children.claim(owner, &|_| Some(true))
    }
}

impl<O: Owner> ControllerBase<O, Pod> {
    /// Returns the means to create and delete the pods of `owner`.
    pub(crate) fn pod_control<'a>(&'a self, owner: &'a O) -> PodControl<'a> {
        PodControl::new(owner, &self.children, &self.events)
    }

    /// Starts keeping a summary of each owner's pods.
    pub(crate) fn pod_tracker<S: PodSummary>(&self) -> PodTracker<S> {
        PodTracker::new(&self.owners, &self.children, &self.queue)
    }

    /// Starts tracking the owners whose new pods fail at once.
    pub(crate) fn replacement_backoff(&self, context: &Context) -> ReplacementBackoff {
        ReplacementBackoff::new(context, OwnerKind::of::<O>(), &self.owners, &self.queue)
    }
}
