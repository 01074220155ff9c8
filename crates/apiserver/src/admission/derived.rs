//! What is worked out from stored objects, and kept until one of them changes.

use std::sync::Arc;

use coracle_api::{Result, Revision};
use parking_lot::Mutex;

use crate::registry::Registry;

#[derive(Default)]
pub(super) struct Derived<T>(Mutex<(Revision, Arc<T>)>);

impl<T> Derived<T> {
    /// The default until one of the collections first changes.
    pub(super) fn get(
        &self,
        registry: &Registry,
        collections: &[&str],
        derive: impl FnOnce() -> Result<T>,
    ) -> Result<Arc<T>> {
        // Read before the objects are, so that a write in between is never taken to be included.
        let changed_at = collections.iter().map(|name| registry.store.changed_at(name)).max().unwrap_or_default();
        let mut held = self.0.lock();
        if held.0 < changed_at {
            *held = (changed_at, Arc::new(derive()?));
        }
        Ok(held.1.clone())
    }
}
