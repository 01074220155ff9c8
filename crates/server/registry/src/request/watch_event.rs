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
    /// With what exists now.
    Existing,
    Now,
    After(Revision),
}

/// One message of a watch.
pub enum WatchEvent {
    Existing(Object),
    /// Every object that existed at this revision has been sent.
    Synced(Revision),
    Change(EventKind, Object),
    Bookmark(Revision),
}
