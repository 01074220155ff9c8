//! Reads a tree of processes from `/proc`. Where there is no `/proc`, a process has no threads and no descendants.

use std::fs;
use std::path::PathBuf;

use rustix::process::{Pid, Signal, kill_process};

/// The state of a listening socket in `/proc/net/tcp`.
const LISTEN: &str = "0A";

/// Each process of the tree, `root` first, with the folders of its threads.
pub fn tree(root: u32) -> Vec<(u32, Vec<PathBuf>)> {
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

/// Reads a line such as `RssAnon: 12 kB` from a file in `/proc`.
pub fn read_kibibytes(file: &str, label: &str) -> u64 {
    let text = fs::read_to_string(file).unwrap_or_default();
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    value.unwrap_or_default()
}

/// The memory of `root` and its descendants, without the program files that they share.
pub fn resident_bytes(root: u32) -> u64 {
    tree(root).iter().map(|(pid, _)| anonymous_bytes(*pid)).sum()
}

/// The memory of one process, without the files that it has mapped.
pub(crate) fn anonymous_bytes(pid: u32) -> u64 {
    read_kibibytes(&format!("/proc/{pid}/status"), "RssAnon:") << 10
}

/// Sends SIGKILL to every process below `root`, the deepest first. Returns how many there were.
pub(crate) fn kill_descendants(root: u32) -> usize {
    let descendants =
        Vec::from_iter(tree(root).into_iter().skip(1).filter_map(|(pid, _)| Pid::from_raw(pid.try_into().ok()?)));
    for pid in descendants.iter().rev() {
        let _ = kill_process(*pid, Signal::KILL);
    }
    descendants.len()
}

/// Returns whether a process below one of `roots` listens on this TCP port. Without `/proc` that is taken on trust.
pub(crate) fn listens_on(roots: &[u32], port: u16) -> bool {
    let Ok(mut table) = fs::read_to_string("/proc/net/tcp") else { return true };
    table += &fs::read_to_string("/proc/net/tcp6").unwrap_or_default();
    let suffix = format!(":{port:04X}");
    let listener = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => {
            Some(PathBuf::from(format!("socket:[{inode}]")))
        }
        _ => None,
    };
    let listeners = Vec::from_iter(table.lines().filter_map(listener));
    let processes = roots.iter().filter(|_| !listeners.is_empty()).flat_map(|root| tree(*root));
    let mut descriptors =
        processes.filter_map(|(pid, _)| fs::read_dir(format!("/proc/{pid}/fd")).ok()).flatten().flatten();
    descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| listeners.contains(&target)))
}
