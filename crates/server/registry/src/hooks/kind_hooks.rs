//! The trait through which a kind adds behaviour to the verbs.

use coracle_api::{Cause, Result, Time};
use coracle_json::Value;
use coracle_kinds::{Kind, Write};
use futures::future::BoxFuture;

use crate::attributes::DeleteOptions;
use crate::object::Object;
use crate::request::Request;
use crate::storage::CommitGuard;

/// What a deletion that names no propagation policy does to the object's dependents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Propagation {
    Background,
    Orphan,
    /// The garbage collector ignores the kind, so no policy is recorded, even one that the deletion names.
    Unsupported,
}

/// What one kind adds to the verbs, beyond the pure rules of its strategy.
/// Every method has a default that adds nothing.
pub(crate) trait KindHooks: Send + Sync {
    /// Runs in a create or an update, after mutating admission and before the strategy prepares the object.
    fn before_prepare(&self, _request: &Request, _object: &mut Value, _old: Option<&Value>) -> Result<()> {
        Ok(())
    }

    /// Allocates cluster-wide resources, such as a cluster IP, to a prepared object. The guard reserves them until the
    /// commit.
    fn allocate(
        &self,
        _request: &Request,
        _object: &mut Value,
        _old: Option<&Value>,
    ) -> Result<Option<Box<dyn CommitGuard>>> {
        Ok(None)
    }

    /// Performs validation that has to read other objects, and returns the invalid field if there is one.
    fn validate(&self, _object: &Value, _old: Option<&Value>) -> Result<Option<Cause>> {
        Ok(None)
    }

    /// Validates an otherwise valid write against who makes it and when, and returns the invalid field if there is one.
    fn validate_request(&self, _request: &Request, _object: &Value, _write: Write) -> Option<Cause> {
        None
    }

    /// Adds warnings to a create or an update whose object is valid.
    fn warn_on_write(&self, _request: &Request) {}

    /// The last check before a new object is stored.
    fn before_insert(&self, _request: &Request, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Returns a future that a write must await before it answers, for objects that follow from this kind's.
    fn after_write(&self) -> Option<BoxFuture<'_, ()>> {
        None
    }

    /// Returns a future that a get or a list must await before it reads.
    fn before_read(&self) -> Option<BoxFuture<'_, ()>> {
        None
    }

    /// The objects of a kind that is computed when it is read, and never stored.
    fn computed_objects(&self) -> Option<Vec<Object>> {
        None
    }

    /// Adds warnings to a deletion.
    fn warn_on_delete(&self, _request: &Request, _options: &DeleteOptions) {}

    /// The propagation policy of a deletion that names none.
    fn default_propagation(&self) -> Propagation {
        Propagation::Background
    }

    /// Marks the object as being deleted in the kind's own way. Returns false to leave that to the usual grace period.
    fn begin_deletion(&self, _object: &mut Value, _now: Time) -> bool {
        false
    }

    /// Whether something besides `metadata.finalizers` and the grace period keeps a deleted object.
    fn blocks_removal(&self, _object: &Value) -> bool {
        false
    }

    /// The `details.kind` of the conflict that a deletion's failed precondition gives.
    fn kind_in_conflict<'a>(&self, kind: &'a Kind) -> &'a str {
        &kind.name
    }

    /// Adapts an object from a snapshot to this cluster. The guard has the same purpose as in [`Self::allocate`].
    fn prepare_import(&self, _request: &Request, _object: &mut Value) -> Result<Option<Box<dyn CommitGuard>>> {
        Ok(None)
    }

    /// Whether the server itself interprets these objects. If so, an imported one must be as valid as a new one, and
    /// the status of a hand-written one is ignored.
    fn imports_strictly(&self) -> bool {
        false
    }
}
