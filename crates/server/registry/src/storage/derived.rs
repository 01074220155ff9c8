//! What the server works out from stored objects, kept until they change.

use std::sync::Arc;

use coracle_api::Revision;
use parking_lot::Mutex;

use crate::storage::Reader;

pub(crate) struct Derived<T>(Mutex<Option<(Revision, Arc<T>)>>);

impl<T> Default for Derived<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> Derived<T> {
    /// Calls `derive` only if one of the collections has changed since it was last called.
    pub(crate) fn get(&self, reader: &Reader, collections: &[&str], derive: impl FnOnce() -> T) -> Arc<T> {
        let changed = collections.iter().map(|collection| reader.changed_at(collection)).max().unwrap_or_default();
        match &mut *self.0.lock() {
            Some((seen, value)) if *seen >= changed => value.clone(),
            stale => stale.insert((changed, Arc::new(derive()))).1.clone(),
        }
    }
}
