//! `coracle explore`: finds a controller's bugs with no test written. `docs/explore.md` is the user's guide.
//!
//! [`explore`] is the coordinator. It learns a baseline from three undisturbed runs, plans one trial for each way to
//! disturb the controller, and groups the trials that end differently into findings. Each run takes place in a
//! worker process of its own, [`run_worker`], which holds one cluster and one copy of the controller.
//!
//! The modules that decide are pure: `state`, `baseline`, `compare`, `plan` and `findings`. `explorer`, `pool` and
//! `worker` do the I/O.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod baseline;
mod compare;
mod explorer;
mod findings;
mod learning;
mod options;
mod plan;
mod pool;
mod processes;
mod progress;
mod protocol;
mod record;
mod report;
mod spec_changes;
mod state;
mod steps;
mod trial;
mod worker;

pub use explorer::{Verdict, explore};
pub use options::Options;
pub use worker::{StartHost, run_worker};
