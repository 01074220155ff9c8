//! Delays between attempts to reach an API server that does not answer.

use std::time::Duration;

use coracle_api::Clock;

const MIN_DELAY: Duration = Duration::from_millis(20);
const MAX_DELAY: Duration = Duration::from_secs(2);

/// An exponential back-off on real time. Its delays have jitter, so that clients do not all reconnect at once.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Counts a failure and sleeps, for about twice as long as the last time.
    pub async fn wait(&mut self) {
        let ceiling = exponential_delay(MIN_DELAY, self.failures).min(MAX_DELAY);
        self.failures = self.failures.saturating_add(1);
        Clock::system().sleep(ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    /// Returns whether there has been no wait since the last reset. Callers use it to log an outage only once.
    pub fn is_first_failure(&self) -> bool {
        self.failures == 0
    }

    /// Returns to the shortest delay. Call it after a success.
    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

/// Returns `base`, doubled `doublings` times.
pub(crate) fn exponential_delay(base: Duration, doublings: u32) -> Duration {
    base.saturating_mul(2_u32.saturating_pow(doublings))
}
