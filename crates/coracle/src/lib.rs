//! A Kubernetes cluster for each test.
//!
//! [`Cluster::start`] starts a cluster, and dropping the cluster stops it. The cluster has an API server, a scheduler,
//! the built-in controllers and simulated nodes. It serves the Kubernetes API on a loopback port, so the controller under
//! test needs no change. [`Controls`] has everything that a test can do to it: apply and wait for objects, advance the
//! clock, inject a [`Fault`], stop nodes and crash containers. [`Explore`] runs `coracle explore`, so that a
//! finding can become a regression test.
//!
//! Every `async` method needs a Tokio runtime, of either flavour, whose time is not paused. The crate installs no logger
//! and no allocator, and keeps objects only in memory.
//!
//! # Examples
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> coracle::Result<()> {
//! let cluster = coracle::Cluster::start().await?;
//! let deployment = "
//! apiVersion: apps/v1
//! kind: Deployment
//! metadata: {name: web}
//! spec:
//!   replicas: 2
//!   selector: {matchLabels: {app: web}}
//!   template:
//!     metadata: {labels: {app: web}}
//!     spec: {containers: [{name: app, image: nginx}]}";
//! cluster.apply_text(deployment).await?;
//! cluster.wait_for("deployment/web", |web| web["status"]["readyReplicas"] == 2).await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Features
//!
//! | Feature | What it adds |
//! |---|---|
//! | `in-process`, on by default | Clusters that run inside the test's process. Without it the server is not compiled, and each cluster is a child process that runs the `coracle` program: see [`Builder::program`] |
//! | `kube` | `Cluster::client` and its variants, which return kube-rs clients |
//! | `docker` | The flags `--runtime=docker` and `--machine-inventory-docker` for [`Builder::flag`] |
#![warn(missing_docs)]

mod clock;
mod cluster;
mod connection;
mod containers;
mod controls;
mod delay_queue;
mod error;
mod explanation;
mod exploration;
mod explore;
mod fault;
mod journal;
#[doc(hidden)]
pub mod name;
mod node;
mod objects;
mod program;
mod snapshot;

pub use clock::{Clock, WorkGuard};
pub use cluster::{Builder, Cluster};
pub use containers::{Containers, PodRule};
pub use controls::Controls;
pub use delay_queue::DelayQueue;
pub use error::{Error, Result};
pub use explanation::{Explanation, NodeVerdict};
pub use exploration::{Difference, Exploration, Finding, Trial};
pub use explore::Explore;
pub use fault::{Fault, FaultStatus};
pub use journal::JournalEntry;
pub use node::NewNode;
pub use objects::Wait;
#[doc(hidden)]
pub use objects::manifest;
pub use snapshot::Snapshot;
