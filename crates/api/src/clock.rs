//! The one source of cluster time.

use std::time::Duration;

use tokio::sync::watch;

use crate::Time;

/// The longest real sleep between looks at the time, which bounds the error after the host's clock steps.
const LONGEST_NAP: Duration = Duration::from_secs(60);

/// Cluster time: the system's or a fixed instant, plus however far the clock was advanced. Clones share it.
#[derive(Clone, Debug)]
pub struct Clock {
    frozen_at: Option<Time>,
    advanced: watch::Sender<Duration>,
}

impl Clock {
    /// Follows the system's time. Network delays and credentials use one of these that nobody advances.
    pub fn system() -> Self {
        Self { frozen_at: None, advanced: watch::Sender::default() }
    }

    /// Moves only by [`Clock::advance`].
    pub fn frozen(at: Time) -> Self {
        Self { frozen_at: Some(at), advanced: watch::Sender::default() }
    }

    #[expect(clippy::disallowed_methods, reason = "this is the injected clock")]
    pub fn now(&self) -> Time {
        self.frozen_at.unwrap_or_else(|| Time(jiff::Timestamp::now())) + *self.advanced.borrow()
    }

    /// Jumps ahead, and wakes every sleeper whose time has come.
    pub fn advance(&self, by: Duration) {
        self.advanced.send_modify(|advanced| *advanced += by);
    }

    pub async fn sleep(&self, length: Duration) {
        self.sleep_until(self.now() + length).await;
    }

    pub async fn sleep_until(&self, deadline: Time) {
        let mut jumps = self.advanced.subscribe();
        loop {
            let left = deadline.since(self.now());
            if left.is_zero() {
                return;
            }
            // A jump and a timeout both mean only that it is worth looking again.
            let _ = tokio::time::timeout(left.min(LONGEST_NAP), jumps.changed()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn advancing_wakes_only_the_sleepers_that_are_due() {
        let clock = Clock::frozen(Time::default());
        let sleeper = |hours: i64| {
            let clock = clock.clone();
            tokio::spawn(async move { clock.sleep_until(Time::default().plus_seconds(hours * 3600)).await })
        };
        let (due, later) = (sleeper(1), sleeper(2));
        tokio::task::yield_now().await;
        clock.advance(Duration::from_secs(3600));
        due.await.unwrap();
        assert!(!later.is_finished());
    }
}
