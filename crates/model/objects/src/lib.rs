//! Typed views of the objects that components read. Internal: see `docs/stability.md`.
//!
//! A view has only the fields that some component needs, so it is never written back whole: components write
//! by patch, and copy pod templates as JSON. The server drops nulls and empty values, so the parts that do
//! serialize need not skip them.
#![doc(hidden)]

pub mod budget;
pub mod csi;
mod lease;
mod meta;
mod namespace;
pub mod node;
pub mod pod;
pub mod service;
pub mod storage;
mod view;
pub mod workload;

pub use budget::PodDisruptionBudget;
pub use lease::{Lease, LeaseSpec};
pub use meta::{Condition, ConditionStatus, ObjectMeta, ObjectReference, OwnerReference, PartialObjectMetadata};
pub use namespace::Namespace;
pub use node::Node;
pub use pod::Pod;
pub use service::Service;
pub use storage::{PersistentVolume, PersistentVolumeClaim, StorageClass};
pub use view::{Resource, View};
pub use workload::{ReplicaSet, ReplicationController, StatefulSet};

/// Amounts by resource name: `cpu`, `memory`, `example.com/gpu`.
pub type ResourceList = std::collections::BTreeMap<String, coracle_api::Quantity>;
