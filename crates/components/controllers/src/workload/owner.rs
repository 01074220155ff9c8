//! The kinds that control other objects, and the forms in which non-generic code sees them.

use coracle_api::{Labels, ObjectKey, ResourceId, Time};
use coracle_client::Informer;
use coracle_objects::{ObjectMeta, ObjectReference, OwnerReference, Resource};

use crate::selector_index::{Selector, SelectorIndex};

/// A kind that controls other objects, such as a ReplicaSet.
pub(crate) trait Owner: Selector {
    /// The name of its controller, in events, logs and metrics.
    const COMPONENT: &'static str;
    /// The finalizers that are added to each child that it adopts.
    const FINALIZERS: &'static [&'static str] = &[];
}

/// An [`Owner`] of any kind. Code that takes a `&dyn AnyOwner` is compiled once, and not again for each kind.
pub(crate) trait AnyOwner: Sync {
    fn owner_metadata(&self) -> &ObjectMeta;
    fn owner_kind(&self) -> OwnerKind;
    /// Returns the reference with which an event names the owner.
    fn event_subject(&self) -> ObjectReference;
    /// Returns the reference with which a child names the owner as its controller.
    fn controller_reference(&self) -> OwnerReference;
    fn child_finalizers(&self) -> &'static [&'static str];
    fn child_labels(&self) -> Option<&Labels>;
    fn selects_labels(&self, labels: &Labels) -> bool;
}

impl<O: Owner> AnyOwner for O {
    fn owner_metadata(&self) -> &ObjectMeta {
        self.meta()
    }

    fn owner_kind(&self) -> OwnerKind {
        OwnerKind::of::<O>()
    }

    fn event_subject(&self) -> ObjectReference {
        self.reference()
    }

    fn controller_reference(&self) -> OwnerReference {
        self.as_controller()
    }

    fn child_finalizers(&self) -> &'static [&'static str] {
        O::FINALIZERS
    }

    fn child_labels(&self) -> Option<&Labels> {
        self.required_labels()
    }

    fn selects_labels(&self, labels: &Labels) -> bool {
        self.selects(labels)
    }
}

/// Identifies an owner's kind at run time.
pub(crate) struct OwnerKind {
    name: &'static str,
    pub(super) resource: ResourceId,
}

impl OwnerKind {
    pub(crate) fn of<O: Resource>() -> Self {
        Self { name: O::KIND, resource: O::RESOURCE }
    }

    /// Returns the key of the child's controller, if that is of this kind.
    pub(crate) fn controller_key(&self, child: &ObjectMeta) -> Option<ObjectKey> {
        let owner = child.controller()?;
        let group = ResourceId::split_api_version(&owner.api_version).0;
        (owner.kind == self.name && group == self.resource.group).then(|| ObjectKey::new(&child.namespace, &owner.name))
    }
}

/// Returns the key of the child's controller, if that is an `O`.
pub(crate) fn controller_key<O: Resource>(child: &ObjectMeta) -> Option<ObjectKey> {
    OwnerKind::of::<O>().controller_key(child)
}

/// Returns the keys of the owners whose selectors match an object.
type SelectingOwners = Box<dyn Fn(&ObjectMeta) -> Vec<ObjectKey> + Send>;

/// The cached owners of one kind.
pub(crate) struct Owners {
    pub(super) kind: OwnerKind,
    pub(super) selecting: SelectingOwners,
}

impl Owners {
    pub(crate) fn new<O: Owner>(informer: &Informer<O>) -> Self {
        let by_selector = SelectorIndex::new(informer);
        let selecting =
            move |child: &ObjectMeta| by_selector.selecting(child).iter().map(|owner| owner.key()).collect();
        Self { kind: OwnerKind::of::<O>(), selecting: Box::new(selecting) }
    }
}

/// A sort key that orders objects from the oldest to the newest. Timestamps have whole seconds, so names break ties.
pub(crate) fn creation_order(object: &ObjectMeta) -> (Time, String) {
    (object.creation_timestamp, object.name.clone())
}
