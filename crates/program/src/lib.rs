//! What each Coracle program needs. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod flags;
mod kubeconfig;
mod lulls;
mod shell;

pub use flags::{defaults, duration, period};
pub use kubeconfig::Kubeconfig;
pub use lulls::{Lulls, runtime};
pub use shell::{Allocator, Stop, main, quiet_main};
