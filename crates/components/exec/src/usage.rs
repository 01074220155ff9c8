//! Measures the CPU and the memory that a container's processes use, from `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::Context;
use coracle_agent::runtime::Usage;
use coracle_api::Clock;

use crate::process_tree::{anonymous_bytes, tree};
use crate::protocol::TASK_ARGUMENT;

/// The time between the two samples of CPU time.
const WINDOW: Duration = Duration::from_millis(500);
/// The unit of CPU time in `/proc`, whatever the kernel's own timer is.
const TICK_NANOSECONDS: f64 = 1e7;

/// Measures the container whose first helper has the process ID `root`. The helpers' own memory is left out.
pub(crate) async fn measure(root: u32) -> anyhow::Result<Usage> {
    let began = Instant::now();
    let before = tree_ticks(root)?;
    Clock::system().sleep(WINDOW).await;
    let used = tree_ticks(root)?.saturating_sub(before);
    let programs = tree(root).into_iter().map(|(pid, _)| pid).filter(|pid| !is_helper(*pid));
    Ok(Usage {
        cpu_nanocores: (used as f64 * TICK_NANOSECONDS / began.elapsed().as_secs_f64()) as u64,
        memory_bytes: programs.map(anonymous_bytes).sum(),
    })
}

fn is_helper(pid: u32) -> bool {
    let command = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    command.split(|byte| *byte == 0).nth(1) == Some(TASK_ARGUMENT.as_bytes())
}

fn tree_ticks(root: u32) -> anyhow::Result<u64> {
    let of_process = |(pid, _)| ticks(&fs::read_to_string(format!("/proc/{pid}/stat")).ok()?);
    let total = tree(root).into_iter().filter_map(of_process).reduce(|sum, ticks| sum + ticks);
    total.context("/proc does not show the container's processes")
}

/// Returns the user and system time of a process and of the children that it has waited for, from its `stat` file.
fn ticks(stat: &str) -> Option<u64> {
    // The program's name is in brackets, and may itself have spaces and brackets.
    let (_, fields) = stat.rsplit_once(") ")?;
    fields.split(' ').skip(11).take(4).map(|field| field.parse::<u64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_includes_finished_children_whatever_the_name() {
        assert_eq!(ticks("7 (a) b (c) S 1 7 7 0 -1 4194304 90 80 70 60 1 20 300 4000 20 0 1"), Some(4321));
    }
}
