//! The limits on a store's memory.

/// The limits on the memory that a store uses beyond its current objects.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// How many bytes of past changes each collection keeps, for watches that resume and for paged lists.
    pub history_bytes: usize,
    /// How many bytes of events a watcher may leave unread before its watch is ended.
    pub backlog_bytes: usize,
}

impl Default for Config {
    fn default() -> Self {
        Self { history_bytes: 32 << 20, backlog_bytes: 64 << 20 }
    }
}
