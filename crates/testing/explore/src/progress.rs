//! Tells the user on standard error how far the exploration is.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

/// How often a log, as in CI, gets a line. A terminal has one line that is rewritten.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Progress {
    is_terminal: bool,
    last_status: Instant,
    pub(crate) began: Instant,
}

impl Progress {
    pub(crate) fn new() -> Self {
        Self { is_terminal: std::io::stderr().is_terminal(), last_status: Instant::now(), began: Instant::now() }
    }

    /// Prints a line that stays.
    pub(crate) fn say(&self, line: &str) {
        self.clear();
        eprintln!("{}", coracle_escape::escape_line(line));
    }

    /// Shows the current state, in place of the last one.
    pub(crate) fn status(&mut self, line: &str) {
        let seconds = self.began.elapsed().as_secs();
        if self.is_terminal {
            eprint!("\r\x1b[K{seconds:>4} s  {line}");
        } else if self.last_status.elapsed() >= LOG_INTERVAL {
            self.last_status = Instant::now();
            eprintln!("{seconds:>4} s  {line}");
        }
    }

    pub(crate) fn clear(&self) {
        if self.is_terminal {
            eprint!("\r\x1b[K");
        }
    }
}
