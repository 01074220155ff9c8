//! Reads from `/proc` how busy and how large a tree of processes is. Where there is no `/proc`, every answer is zero.

use std::fs;
use std::path::PathBuf;

pub(crate) use coracle_exec::process_tree::resident_bytes;
use coracle_exec::process_tree::{read_kibibytes, tree};

/// How many threads of `root` and its descendants are running or waiting for a CPU at this moment.
pub(crate) fn runnable_threads(root: u32) -> usize {
    let is_runnable = |thread: &PathBuf| {
        // The state follows the program's name, which is in parentheses and may contain anything.
        let stat = fs::read_to_string(thread.join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('R'))
    };
    tree(root).iter().flat_map(|(_, threads)| threads).filter(|thread| is_runnable(thread)).count()
}

/// The memory that the machine can give to new processes.
pub(crate) fn available_bytes() -> u64 {
    let of_machine = read_kibibytes("/proc/meminfo", "MemAvailable:") << 10;
    let container_limit =
        fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    container_limit.map_or(of_machine, |limit: u64| limit.min(of_machine))
}
