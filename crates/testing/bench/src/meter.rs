//! Measures wall time, and the CPU time of the server's processes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// The unit of the times in `/proc/PID/stat`.
const CLOCK_TICK: Duration = Duration::from_millis(10);

pub(crate) struct Meter {
    pids: Vec<u32>,
}

#[derive(Clone, Copy)]
pub(crate) struct Elapsed {
    pub(crate) wall: Duration,
    /// `None` if no process was named.
    pub(crate) cpu: Option<Duration>,
}

/// Sums the user and system time in `/proc/PID/stat`. Fields are counted from the end of the process's name, which may
/// contain spaces.
fn ticks(stat: &str) -> Option<u32> {
    stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).map(|field| field.parse::<u32>().ok()).sum()
}

impl Meter {
    pub(crate) fn new(pids: Vec<u32>) -> Self {
        Self { pids }
    }

    fn cpu(&self) -> Result<Duration> {
        let used = |pid: &u32| {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok();
            Ok(CLOCK_TICK * stat.as_deref().and_then(ticks).with_context(|| format!("cannot read /proc/{pid}/stat"))?)
        };
        self.pids.iter().map(used).sum()
    }

    pub(crate) async fn time<T>(&self, work: impl Future<Output = Result<T>>) -> Result<(Elapsed, T)> {
        let cpu_before = self.cpu()?;
        let started = Instant::now();
        let outcome = work.await?;
        let wall = started.elapsed();
        let cpu = self.cpu()?.saturating_sub(cpu_before);
        Ok((Elapsed { wall, cpu: (!self.pids.is_empty()).then_some(cpu) }, outcome))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_with_spaces_does_not_shift_the_fields() {
        assert_eq!(super::ticks("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 30 12 5 5 20 0"), Some(42));
    }
}
