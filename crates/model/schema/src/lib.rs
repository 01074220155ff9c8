//! The fields of every API type, and the decoding and encoding that depend on them.
//!
//! [`Schema`] describes a type, and [`builtin`] has one for each Kubernetes type. [`text`] and [`protobuf`] decode
//! request bodies, and [`normalise`] brings a decoded object into the form in which it is stored. The crate knows the
//! shape of each type, but none of its defaulting or validation rules, which are in `coracle-kinds`.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

pub mod builtin;
mod empty;
mod gates;
mod model;
mod normalise;
pub mod protobuf;
pub mod text;

pub use coracle_json::Path;
pub use empty::empty_fields;
pub use gates::uses_gate;
pub use model::{Field, FieldIndex, Identity, List, Map, PatchRules, Scalar, Schema, StaticOrArc, Struct};
pub use normalise::{TypeError, is_normal, normalise, normalise_changes, renormalise, zero_value};
