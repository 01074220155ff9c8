//! The built-in kinds, with the defaulting, validation, warnings and printer columns of each.
//!
//! [`builtin()`] returns every [`Kind`] of a profile. Each has a [`Strategy`], which is the only way in which the API server's write
//! path differs from kind to kind. To add a kind, add a row to its module under `groups`. Rules are written with
//! [`Cursor`] and [`ValueExt`], and debug builds check their field paths against the schema: see [`with_path_checks`].
//!
//! A strategy sees only the object and its old version. The crate does no I/O and knows nothing of storage, users or
//! other objects.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod builtin;
mod column;
mod defaulting;
mod groups;
mod kind;
mod path_check;
mod row;
mod scale;
#[cfg(test)]
mod scenarios;
mod strategy;
mod validation;
mod value_ext;

pub use builtin::{all_builtin, builtin, component_status};
pub use column::age;
pub use groups::admission_registration::webhook::{validate_review_versions, validate_webhook_client};
pub use groups::core::service::validate_cluster_ips;
pub use groups::core::validate_binding;
pub use kind::{Kind, Scale, Subresource};
pub use path_check::with_path_checks;
pub use scale::{scale_cells, scale_columns, validate_scale};
pub use strategy::{Column, Strategy, Write, WriteTarget};
pub use validation::metadata::validate_metadata;
pub use validation::syntax::parse_ip;
pub use validation::{Cursor, causes, causes_with};
pub use value_ext::ValueExt;
