//! The description of one write: a change to one object, and the conditions under which it may be made.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};

use crate::record::{Content, Record};

/// A compare-and-swap on one object.
#[derive(Clone, Debug)]
pub struct Write {
    /// The name of the object's collection, such as `pods`.
    pub collection: Arc<str>,
    /// The object's namespace and name.
    pub key: ObjectKey,
    /// The revision that the object must have, or `None` if the object must not exist.
    pub expect: Option<Revision>,
    /// What to do to the object.
    pub change: Change,
}

/// What a write does to its object.
#[derive(Clone, Debug)]
pub enum Change {
    /// Creates or replaces the object. If the body is the one already stored, the commit returns the existing record,
    /// and there is no new revision and no event.
    Put(Content),
    /// Deletes the object. The commit returns its last body with the deletion's revision.
    Delete,
}

/// An object without which another must not be created: its Namespace, or its CustomResourceDefinition.
///
/// The writer checks parents as part of the commit. An earlier check could race with the parent's deletion, and leave
/// an object that nothing cleans up.
#[derive(Clone, Debug)]
pub struct Parent {
    /// The name of the parent's collection.
    pub collection: Arc<str>,
    /// Any version of the parent. The version at the commit must have the same uid, and no `deletionTimestamp`.
    pub record: Arc<Record>,
}
