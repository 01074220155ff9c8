//! The arithmetic of resource quotas, which admission in the API server and the quota controller share.
//!
//! A [`CountedObject`] knows its usage. [`ResourceQuota::admit`] decides whether a write fits, and
//! [`ResourceQuota::calculate_usage`] recomputes `status.used`. The crate does no I/O: callers supply the objects.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod extended;
mod resource_quota;
mod scope;
mod usage;

pub use extended::ExtendedResources;
pub use resource_quota::{QuotaStatus, ResourceQuota};
pub use usage::CountedObject;
