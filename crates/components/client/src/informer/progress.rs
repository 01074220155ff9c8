//! Tracks the revision that a cache has reached, and wakes the tasks that wait for a later one.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};

use coracle_api::Revision;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A cache's revision. A change wakes only the waiters that it satisfies, because a controller may be waiting for
/// thousands of writes.
#[derive(Default)]
pub(super) struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    reached: Revision,
    /// Dropping a sender wakes its waiter.
    waiters: BTreeMap<WaiterKey, oneshot::Sender<()>>,
    last_waiter_id: u64,
}

/// The revision that a waiter wants, and a number that makes the key unique.
type WaiterKey = (Revision, u64);

/// A future that completes when a cache has reached a revision. Dropping it removes the waiter.
#[must_use = "futures do nothing unless they are awaited"]
pub struct RevisionWait<'a> {
    progress: &'a Progress,
    /// `None` if the revision had already been reached.
    waiter: Option<(WaiterKey, oneshot::Receiver<()>)>,
}

impl Future for RevisionWait<'_> {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        match &mut self.waiter {
            Some((_, receiver)) => Pin::new(receiver).poll(context).map(drop),
            None => Poll::Ready(()),
        }
    }
}

impl Drop for RevisionWait<'_> {
    fn drop(&mut self) {
        if let Some((key, _)) = &self.waiter {
            self.progress.0.lock().waiters.remove(key);
        }
    }
}

impl Progress {
    pub(super) fn get(&self) -> Revision {
        self.0.lock().reached
    }

    pub(super) fn set(&self, revision: Revision) {
        let mut state = self.0.lock();
        state.reached = revision;
        while let Some(waiter) = state.waiters.first_entry().filter(|first| first.key().0 <= revision) {
            waiter.remove();
        }
    }

    pub(super) fn wait_for(&self, revision: Revision) -> RevisionWait<'_> {
        let mut state = self.0.lock();
        let waiter = (state.reached < revision).then(|| {
            state.last_waiter_id += 1;
            let key = (revision, state.last_waiter_id);
            let (sender, receiver) = oneshot::channel();
            state.waiters.insert(key, sender);
            (key, receiver)
        });
        RevisionWait { progress: self, waiter }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_wait_ends_at_its_own_revision_and_leaves_nothing_behind() {
        let progress = Progress::default();
        let mut waits = [2, 3].map(|revision| progress.wait_for(Revision(revision)).boxed().fuse());
        let mut ended = || waits.each_mut().map(|wait| wait.now_or_never().is_some());
        assert_eq!(ended(), [false, false]);
        progress.set(Revision(2));
        assert_eq!(ended(), [true, false]);
        drop(waits);
        assert!(progress.0.lock().waiters.is_empty());
    }
}
