//! Custom resources: their definitions, and the kinds that those make. No I/O. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod crd;
mod definition;
mod json_path;
mod model;
mod node;
mod object;
mod status;

#[cfg(test)]
mod tests;

pub use crd::{DEFINITIONS, definition_kind, has_invalid_ca_bundle};
pub use definition::{Definition, version_priority};
pub use object::prune::normalise_unpruned;
pub use status::{begin_deletion, compute_status, finish_deletion, has_condition};
