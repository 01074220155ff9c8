//! Waiting out a server that is away.

use std::time::Duration;

use coracle_api::Clock;

const SHORTEST: Duration = Duration::from_millis(20);
const LONGEST: Duration = Duration::from_secs(2);

/// Doubling, jittered delays on real time, so that clients do not all return at once.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn wait(&mut self) {
        let ceiling = doubled(SHORTEST, self.failures).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        Clock::system().sleep(ceiling.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }

    pub fn is_fresh(&self) -> bool {
        self.failures == 0
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}

pub(crate) fn doubled(base: Duration, times: u32) -> Duration {
    base.saturating_mul(2_u32.saturating_pow(times))
}
