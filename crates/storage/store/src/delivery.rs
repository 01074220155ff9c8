//! Lets a request that has written wait until watchers have been sent its change.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

/// A watcher holds a guard while it has events that it has not sent. The channel carries no values: a waiter only
/// observes it closing, which happens when the last clone of the guard is dropped.
pub(crate) type DeliveryGuard = watch::Sender<()>;

/// Keeps track of the guards that watchers hold.
#[derive(Default)]
pub(crate) struct DeliveryTracker(Mutex<State>);

#[derive(Default)]
struct State {
    /// The guard that is handed out until the next call of `wait`. Later events get a new guard, so that a steady
    /// stream of writes cannot keep that call waiting.
    current: Option<DeliveryGuard>,
    /// The receiver of each guard that may still be held.
    pending: Vec<watch::Receiver<()>>,
}

impl DeliveryTracker {
    /// Returns a guard for a watcher that has just been given an event.
    pub(crate) fn guard(&self) -> DeliveryGuard {
        let State { current, pending } = &mut *self.0.lock();
        let new_guard = || {
            let (guard, receiver) = watch::channel(());
            pending.push(receiver);
            guard
        };
        current.get_or_insert_with(new_guard).clone()
    }

    /// Waits until every guard that is held at this moment has been dropped. A guard that outlasts `timeout` is
    /// forgotten, so that one stuck watcher does not delay every later write.
    pub(crate) async fn wait(&self, timeout: Duration) {
        let mut awaited = {
            let mut state = self.0.lock();
            state.current = None;
            state.pending.retain(|receiver| receiver.has_changed().is_ok());
            state.pending.clone()
        };
        if awaited.is_empty() {
            return;
        }
        let all_dropped = async {
            for receiver in &mut awaited {
                let _ = receiver.changed().await;
            }
        };
        if tokio::time::timeout(timeout, all_dropped).await.is_err() {
            self.0.lock().pending.retain(|receiver| !awaited.iter().any(|late| late.same_channel(receiver)));
        }
    }
}

/// Drops the guard after this thread has run its other ready tasks. One of those is the connection's task, which
/// writes the watcher's events to the socket. Dropping the guard at once would let the write's reply overtake them.
pub(crate) fn release(guard: DeliveryGuard) {
    tokio::spawn(async move {
        tokio::task::yield_now().await;
        drop(guard);
    });
}
