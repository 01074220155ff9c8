//! How a cache holds objects without knowing their type.

use std::any::Any;
use std::sync::Arc;

use coracle_api::Result;
use coracle_objects::{ObjectMeta, View};

use crate::client::RawObject;

/// A parsed object of any kind.
pub trait CachedObject: Any + Send + Sync {
    /// Returns the object's metadata.
    fn metadata(&self) -> &ObjectMeta;
}

impl<T: View> CachedObject for T {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }
}

/// An object as a cache holds it.
pub type SharedObject = Arc<dyn CachedObject>;

/// Parses an object. A cache has one decoder, so all its objects have the same type.
pub(super) type Decoder = fn(&RawObject) -> Result<SharedObject>;

/// The [`Decoder`] for objects of type `T`.
pub(super) fn decode<T: View>(object: &RawObject) -> Result<SharedObject> {
    Ok(Arc::new(object.parse::<T>()?))
}

/// Recovers the type of an object that [`decode`] made for the same `T`.
pub(super) fn downcast<T: View>(object: SharedObject) -> Arc<T> {
    let object: Arc<dyn Any + Send + Sync> = object;
    object.downcast().unwrap_or_else(|_| wrong_type())
}

/// Like [`downcast`], for a borrowed object.
pub(super) fn downcast_ref<T: View>(object: &dyn CachedObject) -> &T {
    let object: &dyn Any = object;
    object.downcast_ref().unwrap_or_else(|| wrong_type())
}

#[cold]
fn wrong_type() -> ! {
    unreachable!("an informer's cache holds only objects of the type that it was started with")
}
