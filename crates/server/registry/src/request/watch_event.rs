//! What a watch sends, before REST or gRPC has encoded it.

use coracle_api::{Result, Revision};
use coracle_store::EventKind;
use futures::stream::BoxStream;

use crate::object::Object;

/// The events of one watch. The stream ends after its first error.
pub type WatchStream = BoxStream<'static, Result<WatchEvent>>;

/// Where a watch begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchStart {
    /// The watch first sends the objects that exist, and then their changes.
    Existing,
    /// The watch sends only the changes that happen after it opens.
    Now,
    /// The watch sends the changes after this revision.
    After(Revision),
}

/// One message of a watch.
pub enum WatchEvent {
    /// An object that existed when the watch began.
    Existing(Object),
    /// Every object that existed at this revision has been sent.
    Synced(Revision),
    /// An object was added, modified or deleted.
    Change(EventKind, Object),
    /// Every change up to this revision has been sent.
    Bookmark(Revision),
}
