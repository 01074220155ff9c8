//! A whole Coracle cluster in one process. The library is internal: see `docs/stability.md`.
#![doc(hidden)]

mod cluster;
mod config;
mod nodes;

pub use cluster::Cluster;
pub use config::Config;
