//! Polls for a condition, with a deadline.

use std::time::{Duration, Instant};

use coracle_api::Clock;

/// How long a wait may take before the test fails. It is generous because the machine may be busy.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Calls `probe` until it returns a value, and returns that. After a minute it panics with `description`.
pub async fn eventually<T>(description: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let system_clock = Clock::system();
    let started = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(started.elapsed() < WAIT_TIMEOUT, "timed out waiting for {description}");
        system_clock.sleep(POLL_INTERVAL).await;
    }
}
