//! Runs a whole cluster in one process: the API server, the controllers, the scheduler, the node controller, and an
//! agent for each simulated machine. `coracle up` and the kit are both built on it.
//!
//! The entry point is [`Host::start`]. The host also serves `coracle.v1.ClusterControl`, the test controls that need to
//! see every component: advancing the clock, waiting for the cluster to settle, and changing machines and containers.
//!
//! This crate is only wiring. It must not know a storage engine or a container engine: the program hands those in as
//! [`Backends`].
//!
//! The crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod activity;
mod config;
mod container_commands;
mod context_factory;
mod control;
mod errors;
mod external_runtime;
mod followers;
mod host;
mod machines;
mod nodes;
mod partition;
mod recent_writes;
mod saved_machines;
mod startup_queue;
mod timekeeper;

pub use self::config::Config;
pub use self::host::{Backends, Host};
