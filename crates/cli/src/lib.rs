//! The `coracle` command and the five separate programs.
//!
//! Each file in `src/bin` only calls a `main` of [`programs`], so the code that the executables share is compiled once.
//! This crate alone chooses the allocator, the logger and the runtime, and handles signals. No library may depend on it.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod backends;
mod commands;
mod component;
mod descriptions;
mod metrics_port;
mod process;
pub mod programs;
