//! The revision that a cache has reached, and those who wait for a later one.

use std::collections::BTreeMap;

use coracle_api::Revision;
use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A change wakes only the waiters that it satisfies: a controller may have thousands of writes to wait for.
#[derive(Default)]
pub(super) struct Progress(Mutex<State>);

#[derive(Default)]
struct State {
    reached: Revision,
    /// By the revision that they want, and a serial number. Dropping a sender wakes its waiter.
    waiting: BTreeMap<(Revision, u64), oneshot::Sender<()>>,
    serial: u64,
}

/// Withdraws a wait that is given up.
struct Place<'a>(&'a Progress, (Revision, u64));

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.0.0.lock().waiting.remove(&self.1);
    }
}

impl Progress {
    pub(super) fn get(&self) -> Revision {
        self.0.lock().reached
    }

    pub(super) fn set(&self, revision: Revision) {
        let mut state = self.0.lock();
        state.reached = revision;
        while let Some(waiter) = state.waiting.first_entry().filter(|first| first.key().0 <= revision) {
            waiter.remove();
        }
    }

    pub(super) async fn reach(&self, revision: Revision) {
        let (_place, woken) = {
            let mut state = self.0.lock();
            if state.reached >= revision {
                return;
            }
            state.serial += 1;
            let (key, (wake, woken)) = ((revision, state.serial), oneshot::channel());
            state.waiting.insert(key, wake);
            (Place(self, key), woken)
        };
        let _ = woken.await;
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_wait_ends_at_its_own_revision_and_leaves_nothing_behind() {
        let progress = Progress::default();
        let mut waits = [2, 3].map(|revision| progress.reach(Revision(revision)).boxed().fuse());
        let mut ended = || waits.each_mut().map(|wait| wait.now_or_never().is_some());
        assert_eq!(ended(), [false, false]);
        progress.set(Revision(2));
        assert_eq!(ended(), [true, false]);
        drop(waits);
        assert!(progress.0.lock().waiting.is_empty());
    }
}
