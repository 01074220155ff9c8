//! The one driver of this workspace's own Rust tests.
//!
//! [`TestCluster`] starts a real API server in memory, and runs the components that a test gives it. [`RestClient`] reads,
//! writes and waits for objects as plain JSON, on a `TestCluster` or on any cluster that has a kubeconfig. Whatever goes
//! wrong unexpectedly panics, so a test needs no error handling.
//!
//! This crate knows no component: each component's tests start their own. It is internal: see `docs/stability.md`.
#![doc(hidden)]
#![expect(clippy::unwrap_used, reason = "only tests use this crate")]

mod cluster;
mod objects;
mod polling;
mod request;
mod rest_client;

pub use cluster::TestCluster;
pub use objects::{CONFIG_MAPS, EVENTS, NODES, PODS, condition, is_ready, is_terminating, items, name, names, pod};
pub use polling::eventually;
pub use request::{RestRequest, RestResponse, WatchStream};
pub use rest_client::RestClient;
