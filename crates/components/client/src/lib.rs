//! The library with which a component watches the API server and writes to it, like `client-go` in Kubernetes.
//!
//! A component is given a [`Context`]. It reads objects from an [`Informer`], puts the keys of changed objects in a
//! [`WorkQueue`], writes through the [`Client`], and reports through an [`EventRecorder`]. A program that runs a
//! component alone wraps it in a [`LeaderElection`] and a [`Fence`].
//!
//! This crate knows the server only by its network interface. It must not depend on the registry or the store, and it
//! parses no flags. It is internal: see `docs/stability.md`.
#![doc(hidden)]

mod backoff;
mod client;
mod context;
mod fence;
mod informer;
mod leader_election;
mod pacer;
mod patch;
mod queue;
mod recorder;
mod rest;
mod rpc;
mod transport;

pub use backoff::Backoff;
pub use client::{Client, RawObject};
pub use context::Context;
pub use coracle_proto::v1::{DeleteOptions, Propagation, ResourceInfo, Selection};
pub use fence::Fence;
pub use informer::factory::InformerFactory;
pub use informer::object::{CachedObject, SharedObject};
pub use informer::typed::{Index, Informer};
pub use informer::untyped::{Subscription, UntypedInformer};
pub use leader_election::LeaderElection;
pub use pacer::Pacer;
pub use patch::Patch;
pub use queue::{Requeue, WorkQueue};
pub use recorder::EventRecorder;
pub use transport::Transport;
