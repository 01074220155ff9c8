//! Noticing that a connection has no request open. A quiet watch is an open request.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Looking now and then spares each request a timer.
const LOOKS: u32 = 5;
/// As good as for ever, and safe to add to the time.
const LONGEST_GAP: Duration = Duration::from_secs(1 << 30);

/// Counts one connection's requests.
#[derive(Default)]
pub(crate) struct Activity {
    begun: AtomicU64,
    ended: AtomicU64,
}

pub(super) struct Open(Arc<Activity>);

impl Activity {
    pub(super) fn open(self: &Arc<Self>) -> Open {
        self.begun.fetch_add(1, Relaxed);
        Open(self.clone())
    }

    /// Returns once no request has been open for `length`, and at most a fifth of that late.
    pub(crate) async fn idle_for(&self, length: Duration) {
        let mut quiet_looks = 0;
        while quiet_looks < LOOKS {
            let ended = self.ended.load(Relaxed);
            sleep_until(Instant::now() + (length / LOOKS).min(LONGEST_GAP)).await;
            quiet_looks = if self.begun.load(Relaxed) == ended { quiet_looks + 1 } else { 0 };
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.ended.fetch_add(1, Relaxed);
    }
}
