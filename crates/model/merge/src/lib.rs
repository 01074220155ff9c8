//! The patch formats, and the field ownership that server-side apply is built on.
//!
//! [`json_patch()`], [`merge_patch()`] and [`strategic_patch`] apply patches. [`apply`] performs a server-side apply,
//! and [`track_update`] maintains `managedFields` for every other write. They follow structured-merge-diff and
//! apimachinery's field manager. The crate works from a schema, names no kind and does no I/O: version conversion comes
//! in through [`Converter`].
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod json_patch;
mod merge_patch;
mod ownership;
#[cfg(test)]
mod properties;
mod strategic;

pub use self::json_patch::{conditional_json_patch, json_patch};
pub use self::merge_patch::merge_patch;
pub use ownership::{
    Converted, Converter, Manager, ReplicaPaths, ResetFields, SingleVersionConverter, apply, has_valid_managed_fields,
    keep_times_if_unchanged, merge_scale_managed_fields, merge_without_ownership, scale_managed_fields, track_update,
};
pub use strategic::strategic_patch;
