//! Builds the parts of write requests that several controllers need, and classifies the errors that they return.

use coracle_api::{Result, Status};
use coracle_client::{DeleteOptions, Propagation};
use coracle_objects::ObjectMeta;
use serde::Serialize;
use serde_json::{Value, json};

/// Returns options that delete this very object, and never a later one of the same name.
pub(crate) fn delete_options(object: &ObjectMeta, propagation: Propagation) -> DeleteOptions {
    DeleteOptions { propagation: propagation.into(), if_uid: object.uid.clone(), ..Default::default() }
}

/// Returns whether a create was refused because its namespace is being deleted. A retry could not succeed.
pub(crate) fn is_namespace_terminating(error: &Status) -> bool {
    error.causes().iter().any(|cause| cause.reason == "NamespaceTerminating")
}

/// Treats a write as done if its object does not exist any more.
pub(crate) fn ignore_not_found<T>(outcome: Result<T>) -> Result<()> {
    match outcome {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

/// Returns the merge patch that turns one map into another. It has null for each key that is to be removed.
pub(crate) fn map_merge_patch<'a, V: Serialize + 'a, M>(before: M, after: M) -> Value
where
    M: IntoIterator<Item = (&'a String, &'a V)>,
{
    let removed = before.into_iter().map(|(name, _)| (name.clone(), Value::Null));
    removed.chain(after.into_iter().map(|(name, value)| (name.clone(), json!(value)))).collect()
}
