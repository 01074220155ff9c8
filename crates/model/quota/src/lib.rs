//! What objects use of a resource quota, and whether one more fits. The API server and the controller share this
//! arithmetic. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod quota;
mod scope;
mod usage;

pub use quota::{QuotaStatus, ResourceQuota};
pub use usage::{CountedObject, counted_resource};
