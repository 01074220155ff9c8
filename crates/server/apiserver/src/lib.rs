//! The API server: one registry behind Kubernetes' REST API and gRPC. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod access;
mod admission;
pub mod backup;
mod bootstrap;
mod catalog;
mod clock;
mod component_status;
mod config;
mod control;
mod credentials;
mod custom;
mod derived;
mod event_expiry;
mod fence;
mod folder;
mod front;
mod grpc;
mod limits;
mod listener;
mod metadata;
mod metrics;
mod node_streams;
mod object;
mod own_endpoints;
mod registry;
mod replication;
mod rest;
mod server;
mod state;
mod webhook;
mod x509;

pub use access::{AuthenticationFlags, Identity};
pub use config::Config;
pub use control::RecentWrite;
pub use front::Front;
pub use replication::{AdvertiseAddress, ReplicationConfig};
pub use server::Server;
pub use state::State;
pub use webhook::ServiceMapping;
