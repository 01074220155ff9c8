//! Typed views of the API objects that components read.
//!
//! Each view implements [`View`], and [`Resource`] if it belongs to one kind. The [`resource!`] macro declares both.
//! Fields have the names and meanings that they have in the Kubernetes API.
//!
//! A view has only the fields that some component needs, so it must never be written back whole: components write
//! patches, and copy pod templates as JSON. The server drops nulls and empty values, so the types that serialize need
//! not skip them. The crate knows nothing of the server or of any transport.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

pub mod budget;
#[cfg(feature = "certificate")]
pub mod certificate;
pub mod csi;
mod decode;
pub mod devices;
mod lease;
mod meta;
mod namespace;
pub mod network;
pub mod node;
pub mod pod;
pub mod service;
pub mod storage;
mod view;
pub mod workload;

pub use budget::PodDisruptionBudget;
pub use decode::from_json;
pub use lease::{Lease, LeaseSpec};
pub use meta::{Condition, ConditionStatus, ObjectMeta, ObjectReference, OwnerReference};
pub use namespace::Namespace;
pub use network::IpRanges;
pub use node::Node;
pub use pod::Pod;
pub use service::Service;
pub use storage::{PersistentVolume, PersistentVolumeClaim, StorageClass};
pub use view::{PartialObjectMetadata, Resource, View};
pub use workload::{ReplicaSet, ReplicationController, StatefulSet};

/// Quantities by resource name, such as `cpu`, `memory` or `example.com/gpu`.
pub type ResourceList = coracle_api::SmallMap<String, coracle_api::Quantity>;
