//! A Kubernetes cluster for each test, inside the test's own process.
//!
//! [`Cluster::start`] starts one, and dropping it stops it. [`Controls`] is what a test can do to it.
//! Every `async` method needs a Tokio runtime, of either flavour, whose time is not paused.
#![warn(missing_docs)]

mod cluster;
mod controls;
mod error;

pub use cluster::{Builder, Cluster};
pub use controls::{
    Containers, Controls, Explanation, Fault, JournalEntry, NewNode, NodeVerdict, PodRule, Snapshot, Wait,
};
pub use error::{Error, Result};
