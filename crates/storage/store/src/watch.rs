//! The reader's side of one watch.

use std::future::poll_fn;
use std::sync::{Arc, Weak};

use coracle_api::Revision;
use parking_lot::RwLock;

use crate::index::Index;
use crate::watcher::{Event, WatchEnd, Watcher};

/// A stream of the changes to one collection, in revision order. Dropping it unsubscribes from the collection.
pub struct Watch {
    pub(crate) watcher: Arc<Watcher>,
    pub(crate) collection: Box<str>,
    pub(crate) index: Weak<RwLock<Index>>,
}

impl Watch {
    /// Waits for the next event. This is cancel-safe: dropping the future loses no event.
    pub async fn next(&mut self) -> Result<Event, WatchEnd> {
        poll_fn(|context| self.watcher.poll_next(context)).await
    }

    /// Returns the next event if one is queued.
    pub fn try_next(&mut self) -> Option<Event> {
        self.watcher.try_next()
    }

    /// Returns the revision up to which every matching event has been returned, which is what a bookmark may report.
    /// It is never before the revision that the watch started from.
    pub fn progress(&self) -> Revision {
        let store_revision = self.index.upgrade().map(|index| index.read().revision).unwrap_or_default();
        self.watcher.progress(store_revision)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(index) = self.index.upgrade() {
            index.write().unsubscribe(&self.collection, &self.watcher);
        }
    }
}
