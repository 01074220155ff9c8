//! Decides which objects an owner controls: it adopts the orphans that the owner selects, and releases the children
//! that it does not select any more.

use std::ops::Deref;
use std::sync::Arc;

use coracle_api::{Result, Status};
use coracle_client::{Client, Context, Index, Patch, Subscription, UntypedInformer, WorkQueue};
use coracle_objects::{ObjectMeta, PartialObjectMetadata, Resource};
use serde_json::json;

use super::owner::{AnyOwner, Owners};
use crate::cached_client::CachedClient;
use crate::label_index::LabelIndex;

/// A further test of whether a child belongs to its owner. If it returns `None`, the child is left as it is.
pub(crate) type ChildFilter<'a, C> = &'a (dyn Fn(&C) -> Option<bool> + Sync);

/// The children of kind `C` of one controller's owners. It dereferences to the client for those children.
pub(crate) struct ControllerRefManager<C> {
    children: CachedClient<C>,
    by_controller: Index<C>,
    orphans: LabelIndex<C>,
    _subscription: Subscription,
}

impl<C> Deref for ControllerRefManager<C> {
    type Target = CachedClient<C>;

    fn deref(&self) -> &CachedClient<C> {
        &self.children
    }
}

impl<C: Resource> ControllerRefManager<C> {
    /// Starts watching the children. An owner is added to `queue` when a child of its changes, or an orphan that it
    /// selects appears.
    pub(crate) fn new(context: &Context, owners: Owners, queue: &WorkQueue) -> Self {
        let children = CachedClient::<C>::new(context);
        let _subscription = enqueue_owners(&children, owners, queue.clone());
        let orphans = LabelIndex::of_orphans(&children);
        Self { by_controller: index_by_controller(&children), orphans, children, _subscription }
    }

    /// Returns the children that name `owner` as their controller, ordered by name.
    pub(crate) fn controlled_by(&self, owner: &ObjectMeta) -> Vec<Arc<C>> {
        let mut children = self.by_controller.get(&owner.uid);
        children.retain(|child| child.meta().namespace == owner.namespace);
        children
    }

    /// Adopts and releases children as necessary, and returns those that `owner` then controls, ordered by name.
    pub(crate) async fn claim(&self, owner: &dyn AnyOwner, filter: ChildFilter<'_, C>) -> Result<Vec<Arc<C>>> {
        self.claim_among(owner, self.controlled_by(owner.owner_metadata()), filter).await
    }

    /// Like [`Self::claim`], but of the children that `owner` controls already, it checks and returns only `controlled`.
    pub(crate) async fn claim_among(
        &self,
        owner: &dyn AnyOwner,
        controlled: Vec<Arc<C>>,
        filter: ChildFilter<'_, C>,
    ) -> Result<Vec<Arc<C>>> {
        let owner_meta = owner.owner_metadata();
        let mut candidates = match owner.child_labels() {
            None => Vec::new(),
            Some(labels) if labels.is_empty() => self.by_controller.get(&orphan_index_value(owner_meta)),
            Some(labels) => self.orphans.candidates(&owner_meta.namespace, labels),
        };
        candidates.extend(controlled);
        let mut children = Vec::new();
        let mut may_adopt = false;
        for child in candidates {
            let Some(passes) = filter(&child) else { continue };
            let metadata = match claim(owner_meta, child.meta(), passes && owner.selects_labels(&child.meta().labels)) {
                Claim::Ignore => continue,
                Claim::Keep => {
                    children.push(child);
                    continue;
                }
                Claim::Release => json!({"ownerReferences": [{"$patch": "delete", "uid": owner_meta.uid}]}),
                Claim::Adopt => {
                    if !may_adopt {
                        check_can_adopt(&self.children.client, owner).await?;
                        may_adopt = true;
                    }
                    json!({"ownerReferences": [owner.controller_reference()], "finalizers": owner.child_finalizers()})
                }
            };
            let patch = Patch::strategic(json!({"metadata": metadata})).if_revision(child.meta().resource_version);
            let patched: C = match self.children.patch(&child, patch).await {
                Err(error) if error.is_not_found() => continue,
                patched => patched?.parse()?,
            };
            if patched.meta().controller().is_some() {
                children.push(Arc::new(patched));
            }
        }
        children.sort_by(|one, other| one.meta().name.cmp(&other.meta().name));
        children.dedup_by(|one, other| one.meta().uid == other.meta().uid);
        Ok(children)
    }
}

/// Indexes objects by their controller's uid, and orphans by their namespace.
pub(crate) fn index_by_controller<C: Resource>(objects: &CachedClient<C>) -> Index<C> {
    objects.index("controller", |object| vec![controller_index_value(object.meta())])
}

fn controller_index_value(object: &ObjectMeta) -> String {
    object.controller().map_or_else(|| orphan_index_value(object), |owner| owner.uid.clone())
}

/// The slash keeps a namespace from being mistaken for a uid.
fn orphan_index_value(object: &ObjectMeta) -> String {
    format!("{}/", object.namespace)
}

fn enqueue_owners(children: &UntypedInformer, owners: Owners, queue: WorkQueue) -> Subscription {
    children.on_untyped_change(move |before, after| {
        let [before, after] = [before, after].map(|child| child.map(|child| child.metadata()));
        for child in [before, after].into_iter().flatten() {
            owners.kind.controller_key(child).into_iter().for_each(|key| queue.add(key));
        }
        if let Some(orphan) = after.filter(|child| child.controller().is_none())
            && before.is_none_or(|old| old.controller().is_some() || old.labels != orphan.labels)
        {
            (owners.selecting)(orphan).into_iter().for_each(|key| queue.add(key));
        }
    })
}

/// Reads the owner from the server. If it was just deleted and the cache does not show that yet, it must not adopt the
/// children that its deletion orphaned, or the garbage collector would delete them.
async fn check_can_adopt(client: &Client, owner: &dyn AnyOwner) -> Result<()> {
    let resource = owner.owner_kind().resource;
    let cached = owner.owner_metadata();
    let live = match client.get(&resource, &cached.key()).await {
        Err(error) if error.is_not_found() => None,
        live => Some(live?.parse::<PartialObjectMetadata>()?.metadata),
    };
    if live.is_some_and(|live| live.uid == cached.uid && !live.is_deleting()) {
        return Ok(());
    }
    Err(Status::conflict(&resource, &cached.name, "it has been deleted"))
}

#[derive(Debug, PartialEq)]
enum Claim {
    Keep,
    Adopt,
    Release,
    Ignore,
}

/// Decides what to do with `child`, which is either controlled by `owner` or an orphan.
fn claim(owner: &ObjectMeta, child: &ObjectMeta, belongs: bool) -> Claim {
    match (child.controller().is_some(), belongs) {
        (true, true) => Claim::Keep,
        _ if owner.is_deleting() => Claim::Ignore,
        (true, false) => Claim::Release,
        (false, true) if !child.is_deleting() => Claim::Adopt,
        (false, _) => Claim::Ignore,
    }
}

#[cfg(test)]
mod tests {
    use coracle_objects::OwnerReference;

    use super::*;

    #[test]
    fn nothing_is_adopted_or_released_while_either_side_is_being_deleted() {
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
