//! Runs pods as real containers in a Docker engine, which other nodes and other clusters may share.
//!
//! A pod is one sandbox container, which holds the pod's address and volumes, and one Docker container for each
//! instance of each of its containers. Docker labels record whom each belongs to, so a restarted agent finds them
//! again. Each node also has a proxy container, which does the work of kube-proxy and CoreDNS. The sandbox and the
//! proxy run this same program, so they need no image from a registry.
//!
//! The entry points are:
//!
//! - [`DockerProvider`], which gives each agent its [`Runtime`](coracle_agent::runtime::Runtime).
//! - [`DockerInventory`], which tells the node controller which machines exist.
//! - [`run_container_task`], which a program that may run in a sandbox calls first in `main`.
//!
//! This crate decides nothing about a pod's life cycle: the agent does. It must not know the API server's internals,
//! the store or the host. Only the programs, and the kit with its `docker` feature, depend on it.
//!
//! The crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod admission;
mod attach;
mod claims;
mod cleanup;
mod connection;
mod container;
mod engine;
mod events;
mod eviction;
mod exec;
mod features;
mod image_pull;
mod image_volume;
mod inspect;
mod instance;
mod inventory;
mod isolation;
mod labels;
mod logs;
mod network;
mod node_setup;
mod node_state;
mod pod_sandbox;
mod pod_worker;
mod policy;
mod provider;
mod proxy_container;
mod reclaim;
mod runtime;
mod sandbox_container;
mod sandbox_image;
mod shared_sub_path;
mod streaming;
mod tasks;
mod termination_message;
mod usage;

use coracle_containers::{config_data, environment, pod_spec, proxy, volumes};

pub use self::inventory::DockerInventory;
pub use self::provider::DockerProvider;
pub use self::tasks::run_container_task;

/// Builds a test's input from JSON.
#[cfg(test)]
fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
