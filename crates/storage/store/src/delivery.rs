//! Lets a writer wait until watchers have been sent its change.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

/// A watcher holds one while it has events that it has not sent. Nothing is ever sent through it.
pub(crate) type Receipt = watch::Sender<()>;

#[derive(Default)]
pub(crate) struct Deliveries(Mutex<State>);

#[derive(Default)]
struct State {
    /// Shared by the watchers that get events before the next writer begins to wait.
    current: Option<Receipt>,
    /// Each closes when the last copy of its receipt is dropped.
    pending: Vec<watch::Receiver<()>>,
}

impl Deliveries {
    pub(crate) fn receipt(&self) -> Receipt {
        let State { current, pending } = &mut *self.0.lock();
        let new = || {
            let (receipt, dropped) = watch::channel(());
            pending.push(dropped);
            receipt
        };
        current.get_or_insert_with(new).clone()
    }

    /// Waits until the receipts that are out now have been dropped. Nobody waits again for one that outlasts `timeout`.
    pub(crate) async fn wait(&self, timeout: Duration) {
        let mut awaited = {
            let mut state = self.0.lock();
            state.current = None;
            state.pending.retain(|dropped| dropped.has_changed().is_ok());
            state.pending.clone()
        };
        if awaited.is_empty() {
            return;
        }
        let all = async {
            for dropped in &mut awaited {
                let _ = dropped.changed().await;
            }
        };
        if tokio::time::timeout(timeout, all).await.is_err() {
            self.0.lock().pending.retain(|dropped| !awaited.iter().any(|late| late.same_channel(dropped)));
        }
    }
}

/// Drops the receipt once this thread has run its other tasks. One of them writes the watcher's events to its socket.
pub(crate) fn release(receipt: Receipt) {
    tokio::spawn(async move {
        tokio::task::yield_now().await;
        drop(receipt);
    });
}
