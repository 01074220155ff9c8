//! Saying how far a long step has come, and giving up on one that is stuck.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, interval_at};

const REPORT_EVERY: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Progress<'a> {
    what: &'a str,
    goal: usize,
    done: Cell<usize>,
}

impl<'a> Progress<'a> {
    pub(crate) fn new(what: &'a str, goal: usize) -> Self {
        Self { what, goal, done: Cell::new(0) }
    }

    pub(crate) fn step(&self) {
        self.done.set(self.done.get() + 1);
    }

    /// Notes a count that was made elsewhere, and says whether it is the goal.
    pub(crate) fn reach(&self, done: usize) -> bool {
        self.done.set(done);
        done >= self.goal
    }

    pub(crate) async fn during<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            outcome = work => outcome,
            () = self.report_until_stuck() => {
                bail!("{}: stuck at {} of {} for {PATIENCE:?}", self.what, self.done.get(), self.goal)
            }
        }
    }

    async fn report_until_stuck(&self) {
        let (mut seen, mut moved) = (0, Instant::now());
        let mut reports = interval_at(moved + REPORT_EVERY, REPORT_EVERY);
        while moved.elapsed() < PATIENCE {
            let now = reports.tick().await;
            if self.done.get() != seen {
                (seen, moved) = (self.done.get(), now);
            }
            eprintln!("  {}: {seen} of {}", self.what, self.goal);
        }
    }
}
