//! The table of built-in kinds, and what is particular to each. No I/O. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod groups;
mod kind;
mod scale;
#[cfg(test)]
mod scenarios;
mod strategy;
mod toolkit;

pub use groups::admission_registration::webhook::{
    client as validate_webhook_client, review_versions as validate_review_versions,
};
pub use groups::core::component_status::component_status;
pub use groups::core::validate_binding;
pub use kind::{Kind, Scale, Subresource};
pub use scale::{scale_cells, scale_columns, validate_scale};
pub use strategy::{Column, Strategy, Write, WriteTarget};
pub use toolkit::column::age;
pub use toolkit::metadata::validate_metadata;
pub use toolkit::syntax::parse_ip;
pub use toolkit::{At, ValueExt, causes};

/// Every built-in kind that is stored, in the order of discovery.
pub fn builtin() -> Vec<Kind> {
    groups::ALL.iter().flat_map(|group| group.kinds()).collect()
}
