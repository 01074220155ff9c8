//! One model of every type's fields, and the decoding that it drives. Internal: see `docs/stability.md`.
#![doc(hidden)]

pub mod builtin;
mod empty;
mod model;
mod normalise;
pub mod protobuf;
pub mod text;

pub use coracle_json::Path;
pub use empty::empty_fields;
pub use model::{Field, Identity, List, Map, PatchRules, Scalar, Schema, StaticOrArc, Struct};
pub use normalise::{TypeError, is_normal, normalise, normalise_changes, renormalise};
