//! Custom resources: the kind CustomResourceDefinition, and the kinds that CRDs define.
//!
//! [`definition_kind`] is the kind of CRDs themselves, and [`compute_status`] decides a CRD's accepted names and
//! conditions. [`Definition`] turns a stored CRD into kinds whose strategy prunes, defaults and validates objects. The
//! crate does no I/O: storage and calls to conversion webhooks belong to the API server.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod crd;
mod definition;
mod json_path;
mod model;

mod object;
mod structural;

#[cfg(test)]
mod tests;

pub use crd::{
    DEFINITIONS, begin_deletion, compute_status, definition_kind, finish_deletion, has_condition, has_invalid_ca_bundle,
};
pub use definition::{Definition, version_priority};
pub use object::prune::normalise_unpruned;
