//! A cache for a value that is computed from stored objects.

use std::sync::Arc;

use coracle_api::Revision;
use parking_lot::Mutex;

use crate::storage::Reader;

/// Holds a computed value until one of the collections that it was computed from changes.
pub(crate) struct RevisionCache<T>(Mutex<Option<(Revision, Arc<T>)>>);

impl<T> Default for RevisionCache<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> RevisionCache<T> {
    /// Returns the cached value. It calls `derive` first if there is none, or if one of the collections has changed.
    pub(crate) fn get(&self, reader: &Reader, collections: &[&str], derive: impl FnOnce() -> T) -> Arc<T> {
        let changed = collections.iter().map(|collection| reader.changed_at(collection)).max().unwrap_or_default();
        match &mut *self.0.lock() {
            Some((seen, value)) if *seen >= changed => value.clone(),
            stale => stale.insert((changed, Arc::new(derive()))).1.clone(),
        }
    }
}
