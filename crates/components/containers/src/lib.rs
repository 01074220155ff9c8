//! What a pod needs once its containers run real programs, whether Docker or the host runs them: the environment, the
//! volumes' files, probes and hooks, termination messages, the Service proxy and DNS.
//!
//! A runtime describes a pod as a [`PodContext`](pod_context::PodContext), and implements two small traits:
//! [`VolumeWriter`](volumes::VolumeWriter) for the pod, and [`Instance`](handler::Instance) for each container that runs.
//!
//! This crate must not know how a container is started.
//!
//! The crate is internal: see `docs/stability.md`.
#![doc(hidden)]

pub mod config_data;
pub mod container_worker;
pub mod downward_api;
mod env_file;
pub mod environment;
pub mod files;
pub mod handler;
pub mod netlink;
pub mod pod_context;
pub mod pod_dns;
pub mod pod_spec;
pub mod proxy;
pub mod termination_message;
pub mod volumes;

/// Builds a test's input from JSON.
#[cfg(test)]
fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
