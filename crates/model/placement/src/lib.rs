//! The rules for whether a pod may run on a node: affinity, taints, resources and host ports.
//!
//! The scheduler, the agent and the node controller share these functions, so that they cannot disagree. The entry
//! points are [`matches_node`], [`untolerated_taint`] and [`Usage`]. The crate does no I/O and keeps no cluster state.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod affinity;
mod fit;
mod ports;
mod requests;
mod resize;
mod taints;

pub use affinity::{matches_affinity, matches_during_execution, matches_node, selector_matches, term_matches};
pub use fit::{InsufficientResource, ResourceAmounts, Usage};
pub use ports::HostPorts;
pub use requests::{requests, requests_with_defaults, totals};
pub use resize::counted_spec;
pub use taints::{min_toleration_time, tolerates, untolerated_taint};

#[cfg(test)]
fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
