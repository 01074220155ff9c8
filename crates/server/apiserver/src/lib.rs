//! The API server: Kubernetes' REST API and Coracle's gRPC API on one TLS port, in front of one registry. Internal: see
//! `docs/stability.md`.
//!
//! The entry point is [`Server`], which is started from a [`Config`]. The `router` module lists the layers that a request
//! goes through, in order.
//!
//! This crate translates network requests into registry calls, and their results into responses. The rules for objects
//! are in `coracle-registry`. It must not depend on the test controls, which are plugged in as an interceptor and
//! through [`Server::mount`].
#![doc(hidden)]

mod advertised_address;
mod aggregation;
mod authentication;
pub mod backup;
mod bootstrap_token;
mod config;
mod context;
mod credentials;
mod crypto;
mod dialer;
mod error;
mod fence;
mod folder;
mod grpc;
mod limits;
mod listener;
mod metrics;
mod node_streams;
mod protocol;
mod replication;
mod resource_metrics;
mod rest;
mod reverse_proxy;
mod router;
mod server;
mod signer;
mod state;
mod task;
mod tls;
mod webhook;

pub use coracle_registry::attributes::Identity;
pub use coracle_registry::storage::State;

pub use self::config::{
    AdvertiseAddress, AuthenticationFlags, Config, ProfileFlags, ReplicationConfig, check_for_components,
};
pub use self::dialer::{ServiceMapping, ServiceMappings, ServicePorts, ServiceTarget};
pub use self::error::to_grpc;
pub use self::router::Router;
pub use self::server::{Server, ServerOptions};
