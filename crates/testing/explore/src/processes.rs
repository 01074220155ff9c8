//! Reads from `/proc` how busy and how large a tree of processes is. Where there is no `/proc`, every answer is zero.

use std::fs;
use std::path::PathBuf;

/// How many threads of `root` and its descendants are running or waiting for a CPU at this moment.
pub(crate) fn runnable_threads(root: u32) -> usize {
    let is_runnable = |thread: &PathBuf| {
        // The state follows the program's name, which is in parentheses and may contain anything.
        let stat = fs::read_to_string(thread.join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('R'))
    };
    tree(root).iter().flat_map(|(_, threads)| threads).filter(|thread| is_runnable(thread)).count()
}

/// The memory of `root` and its descendants, without the program files that they share.
pub(crate) fn resident_bytes(root: u32) -> u64 {
    tree(root).iter().map(|(pid, _)| read_kibibytes(&format!("/proc/{pid}/status"), "RssAnon:")).sum::<u64>() << 10
}

/// The memory that the machine can give to new processes.
pub(crate) fn available_bytes() -> u64 {
    let of_machine = read_kibibytes("/proc/meminfo", "MemAvailable:") << 10;
    let container_limit =
        fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    container_limit.map_or(of_machine, |limit: u64| limit.min(of_machine))
}

/// Each process of the tree, with the folders of its threads.
fn tree(root: u32) -> Vec<(u32, Vec<PathBuf>)> {
    let mut found = Vec::new();
    let mut pending = vec![root];
    while let Some(pid) = pending.pop() {
        let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        let threads = Vec::from_iter(entries.map(|entry| entry.path()));
        for thread in &threads {
            let children = fs::read_to_string(thread.join("children")).unwrap_or_default();
            pending.extend(children.split_whitespace().filter_map(|child| child.parse::<u32>().ok()));
        }
        found.push((pid, threads));
    }
    found
}

fn read_kibibytes(file: &str, label: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    value.unwrap_or_default()
}
