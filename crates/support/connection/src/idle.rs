//! Detects that a connection has no open request. A watch counts as open even while it sends no events.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// How many times the counters are polled during one idle timeout. Polling avoids a timer for each request.
const POLLS_PER_TIMEOUT: u32 = 5;
/// Caps the poll interval, so that adding it to an `Instant` cannot overflow.
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1 << 30);

/// Counts one connection's requests.
#[derive(Default)]
pub(crate) struct ConnectionActivity {
    started: AtomicU64,
    finished: AtomicU64,
}

/// Counts one request as open until it is dropped.
pub(crate) struct ActivityGuard(Arc<ConnectionActivity>);

impl ConnectionActivity {
    /// Counts a request as open until the returned guard is dropped.
    pub(crate) fn begin_request(self: &Arc<Self>) -> ActivityGuard {
        self.started.fetch_add(1, Relaxed);
        ActivityGuard(self.clone())
    }

    /// Returns once no request has been open for `duration`. It may return late by up to one poll interval.
    pub(crate) async fn wait_until_idle(&self, duration: Duration) {
        let mut idle_polls = 0;
        while idle_polls < POLLS_PER_TIMEOUT {
            let finished = self.finished.load(Relaxed);
            sleep_until(Instant::now() + (duration / POLLS_PER_TIMEOUT).min(MAX_POLL_INTERVAL)).await;
            idle_polls = if self.started.load(Relaxed) == finished { idle_polls + 1 } else { 0 };
        }
    }
}

impl Drop for ActivityGuard {
    fn drop(&mut self) {
        self.0.finished.fetch_add(1, Relaxed);
    }
}
