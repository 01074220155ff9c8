//! What each Coracle program needs. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod escape;
mod flags;
mod git;
mod kubeconfig;
mod lulls;
mod metrics;
mod private_file;
mod shell;

pub use escape::{escape_line, escape_lines};
pub use flags::{defaults, duration, period};
pub use git::{GITIGNORE, git_exclude, git_ignore_in, git_work_tree};
pub use kubeconfig::Kubeconfig;
pub use lulls::{Lulls, runtime};
pub use metrics::{Instruments, Metrics, MetricsPort, latency_histogram};
pub use private_file::{Sync, create_private_dir, write_private};
pub use shell::{Allocator, Stop, main, quiet_main};
