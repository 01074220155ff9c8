//! The shell of a controller whose objects own others: what wakes it, and which objects are whose.

mod backoff;
mod pods;
mod revisions;

use std::sync::Arc;

use coracle_api::{Clock, Labels, ObjectKey, ResourceId, Result, Status};
use coracle_client::{Context, EventRecorder, Index, Patch, Requeue, Subscription, WorkQueue};
use coracle_objects::{ObjectMeta, Resource, View};
use serde_json::json;

pub(crate) use self::backoff::ReplacementBackoff;
pub(crate) use self::pods::{BURST, surplus};
pub(crate) use self::revisions::{ControllerRevision, REVISION_LABEL, revision_of};
use crate::WORKERS;
use crate::objects::{Objects, is_namespace_terminating, unless_gone};

/// A kind that controls other objects.
pub(crate) trait Owner: Resource {
    /// The source of its controller's events.
    const COMPONENT: &'static str;
    /// Given to each child that it adopts.
    const FINALIZERS: &'static [&'static str] = &[];

    /// Whether an object with these labels belongs to it.
    fn selects(&self, labels: &Labels) -> bool;
}

/// Owners of the kind `O`, and their children of the kind `C`.
pub(crate) struct Family<O, C> {
    pub(crate) owners: Objects<O>,
    pub(crate) children: Objects<C>,
    pub(crate) queue: WorkQueue,
    pub(crate) events: EventRecorder,
    pub(crate) clock: Clock,
    by_controller: Index<C>,
    _wakes: Subscription,
}

/// The key of the object's controller, if that is an `O`.
pub(crate) fn controller_key<O: Resource>(object: &ObjectMeta) -> Option<ObjectKey> {
    let group = |api_version| ResourceId::split_api_version(api_version).0;
    let owner =
        object.controller().filter(|owner| owner.kind == O::KIND && group(&owner.api_version) == O::RESOURCE.group);
    owner.map(|owner| ObjectKey::new(&object.namespace, &owner.name))
}

/// Files objects under their controller's uid, and orphans under their namespace.
pub(crate) fn by_controller<C: Resource>(objects: &Objects<C>) -> Index<C> {
    objects.index("controller or orphanage", |object| {
        vec![object.meta().controller().map_or_else(|| orphanage(object.meta()), |owner| owner.uid.clone())]
    })
}

fn orphanage(object: &ObjectMeta) -> String {
    format!("{}/", object.namespace)
}

#[derive(Debug, PartialEq)]
enum Claim {
    Keep,
    Adopt,
    Release,
    Ignore,
}

/// `child` is either the owner's or an orphan.
fn claim(owner: &ObjectMeta, child: &ObjectMeta, belongs: bool) -> Claim {
    match (child.controller().is_some(), belongs) {
        (true, true) => Claim::Keep,
        _ if owner.is_deleting() => Claim::Ignore,
        (true, false) => Claim::Release,
        (false, true) if !child.is_deleting() => Claim::Adopt,
        (false, _) => Claim::Ignore,
    }
}

impl<O: Owner, C: Resource> Family<O, C> {
    pub(crate) fn new(context: &Context) -> Self {
        let queue = context.queue(O::COMPONENT);
        Self::join(context, Objects::new(context), queue, context.recorder(O::COMPONENT, ""))
    }

    /// The same owners, with their children of another kind.
    pub(crate) fn with<D: Resource>(&self, context: &Context) -> Family<O, D> {
        Family::join(context, self.owners.clone(), self.queue.clone(), self.events.clone())
    }

    fn join(context: &Context, owners: Objects<O>, queue: WorkQueue, events: EventRecorder) -> Self {
        let children = Objects::<C>::new(context);
        let (candidates, woken) = (owners.clone(), queue.clone());
        let _wakes = children.on_change(move |before, after| {
            let [before, after] = [before, after].map(|child| child.map(|child| child.meta()));
            [before, after].into_iter().flatten().filter_map(controller_key::<O>).for_each(|key| woken.add(key));
            let is_news = |orphan: &&ObjectMeta| {
                before.is_none_or(|old| old.controller().is_some() || old.labels != orphan.labels)
            };
            if let Some(orphan) = after.filter(|child| child.controller().is_none()).filter(is_news) {
                let neighbours = candidates.in_namespace(&orphan.namespace);
                neighbours
                    .iter()
                    .filter(|owner| owner.selects(&orphan.labels))
                    .for_each(|owner| woken.add(owner.key()));
            }
        });
        let clock = context.clock.clone();
        Self { by_controller: by_controller(&children), owners, children, queue, events, clock, _wakes }
    }

    /// Reconciles each owner whenever it or a child changes, from caches that show all earlier writes.
    pub(crate) async fn run<F: Future<Output = Result<Requeue>> + Send>(&self, reconcile: impl Fn(Arc<O>) -> F + Sync) {
        let _changes = self.owners.feed(&self.queue);
        let reconcile = &reconcile;
        let work = |key| async move {
            self.owners.settle().await?;
            let Some(owner) = self.owners.get(&key) else { return Ok(Requeue::OnChange) };
            self.children.settle().await?;
            reconcile(owner)
                .await
                .or_else(|error| if is_namespace_terminating(&error) { Ok(Requeue::OnChange) } else { Err(error) })
        };
        self.queue.run(WORKERS, work).await;
    }

    /// The children that name `owner` as their controller, ordered by name.
    pub(crate) fn of(&self, owner: &O) -> Vec<Arc<C>> {
        let mut children = self.by_controller.get(&owner.meta().uid);
        children.retain(|child| child.meta().namespace == owner.meta().namespace);
        children
    }

    /// Adopts the orphans that `owner` selects, releases the children that it no longer does, and returns the rest.
    pub(crate) async fn claim(&self, owner: &O) -> Result<Vec<Arc<C>>> {
        self.claim_if(owner, |_, _| Some(true)).await
    }

    /// [`Self::claim`] with a further test of belonging. A child for which that gives `None` is left as it is.
    pub(crate) async fn claim_if(&self, owner: &O, test: fn(&O, &C) -> Option<bool>) -> Result<Vec<Arc<C>>> {
        let mut candidates = self.by_controller.get(&orphanage(owner.meta()));
        candidates.extend(self.of(owner));
        let (mut children, mut confirmed) = (Vec::new(), false);
        for child in candidates {
            let Some(passes) = test(owner, &child) else { continue };
            let metadata = match claim(owner.meta(), child.meta(), passes && owner.selects(&child.meta().labels)) {
                Claim::Ignore => continue,
                Claim::Keep => {
                    children.push(child);
                    continue;
                }
                Claim::Release => json!({"ownerReferences": [{"$patch": "delete", "uid": owner.meta().uid}]}),
                Claim::Adopt => {
                    if !std::mem::replace(&mut confirmed, true) {
                        self.confirm(owner).await?;
                    }
                    json!({"ownerReferences": [owner.as_controller()], "finalizers": O::FINALIZERS})
                }
            };
            let patch = Patch::strategic(json!({"metadata": metadata}));
            let patched = self.children.patch(&child, patch.if_revision(child.meta().resource_version)).await;
            unless_gone(patched.map(|now| children.extend(now.meta().controller().is_some().then(|| Arc::new(now)))))?;
        }
        children.sort_by(|one, other| one.meta().name.cmp(&other.meta().name));
        children.dedup_by(|one, other| one.meta().uid == other.meta().uid);
        Ok(children)
    }

    /// An owner that was just deleted must not take back the children that its deletion orphaned.
    async fn confirm(&self, owner: &O) -> Result<()> {
        let live = self.owners.client.get_uncached::<O>(&owner.key()).await?;
        if live.is_some_and(|live| live.meta().uid == owner.meta().uid && !live.meta().is_deleting()) {
            return Ok(());
        }
        Err(Status::conflict(&O::RESOURCE, &owner.meta().name, "it has been deleted"))
    }
}

/// Orders objects from the oldest to the newest. Timestamps have whole seconds, so names break ties.
pub(crate) fn age<T: View>(object: &T) -> (coracle_api::Time, String) {
    (object.meta().creation_timestamp, object.meta().name.clone())
}

#[cfg(test)]
mod tests {
    use coracle_objects::OwnerReference;

    use super::*;

    #[test]
    fn nothing_changes_hands_while_either_side_is_being_deleted() {
        let meta = |deleting: bool, owned: bool| ObjectMeta {
            deletion_timestamp: deleting.then(Default::default),
            owner_references: vec![OwnerReference { controller: Some(owned), ..Default::default() }],
            ..Default::default()
        };
        for (owner_deleting, child_deleting, owned, belongs, expected) in [
            (false, false, true, true, Claim::Keep),
            (true, true, true, true, Claim::Keep),
            (false, false, true, false, Claim::Release),
            (true, false, true, false, Claim::Ignore),
            (false, false, false, true, Claim::Adopt),
            (true, false, false, true, Claim::Ignore),
            (false, true, false, true, Claim::Ignore),
            (false, false, false, false, Claim::Ignore),
        ] {
            assert_eq!(claim(&meta(owner_deleting, false), &meta(child_deleting, owned), belongs), expected);
        }
    }
}
