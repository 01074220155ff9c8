//! Spaces out work whose cost grows with the number of objects, so that a burst of changes shares a few passes.
//!
//! An Endpoints object, for example, is rewritten whole whichever of its pods has changed. Kubernetes' controllers are
//! held back by the rate limit of their client. Here a pass is followed by a rest in proportion to its size, which
//! keeps the share of the time that such passes take the same at any size.

use std::time::Duration;

use tokio::sync::watch;

/// The rest is in real time, because it saves CPU time and has no meaning in the cluster.
const REST_PER_OBJECT: Duration = Duration::from_micros(100);
const MAX_REST: Duration = Duration::from_secs(5);
/// A pass over fewer objects costs about as much as one write, and is followed by no rest.
const MIN_OBJECTS: usize = 16;

/// Times the rests of some components. Clones share them.
#[derive(Clone, Default)]
pub struct Pacer(watch::Sender<()>);

impl Pacer {
    /// Begins the rest that follows a pass over this many objects, if it needs one.
    pub fn rest(&self, objects: usize) -> Option<impl Future<Output = ()> + use<>> {
        let mut flushes = (objects >= MIN_OBJECTS).then(|| self.0.subscribe())?;
        let length = REST_PER_OBJECT.saturating_mul(objects.try_into().unwrap_or(u32::MAX)).min(MAX_REST);
        Some(async move { _ = tokio::time::timeout(length, flushes.changed()).await })
    }

    /// Ends every rest, and returns whether there was one. A component that rests may have work left, so whoever
    /// waits for the components to be idle must call this until it returns `false`.
    pub fn flush(&self) -> bool {
        self.0.send(()).is_ok()
    }
}
