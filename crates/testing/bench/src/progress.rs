//! Reports the progress of a long step, and fails a step that has stalled.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, interval_at};

const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(120);

pub(crate) struct Progress<'a> {
    description: &'a str,
    goal: usize,
    done: Cell<usize>,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(description: &'a str, goal: usize) -> Self {
        Self { description, goal, done: Cell::new(0) }
    }

    pub(crate) fn step(&self) {
        self.done.set(self.done.get() + 1);
    }

    /// Replaces the count, and returns whether it has reached the goal.
    pub(crate) fn set(&self, done: usize) -> bool {
        self.done.set(done);
        done >= self.goal
    }

    /// Awaits `work` while printing the count. Fails if the count stops changing.
    pub(crate) async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.report_until_stalled() => {
                bail!("{}: stuck at {} of {} for {STALL_TIMEOUT:?}", self.description, self.done.get(), self.goal)
            }
        }
    }

    async fn report_until_stalled(&self) {
        let mut seen = 0;
        let mut last_progress = Instant::now();
        let mut reports = interval_at(last_progress + REPORT_INTERVAL, REPORT_INTERVAL);
        while last_progress.elapsed() < STALL_TIMEOUT {
            let now = reports.tick().await;
            if self.done.get() != seen {
                seen = self.done.get();
                last_progress = now;
            }
            eprintln!("  {}: {seen} of {}", self.description, self.goal);
        }
    }
}
