//! The patch formats and field ownership. No I/O. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod json_patch;
mod merge_patch;
mod ownership;
#[cfg(test)]
mod properties;
mod strategic;

pub use self::json_patch::json_patch;
pub use self::merge_patch::merge_patch;
pub use ownership::{
    Converted, Converter, Manager, ReplicaPaths, ResetFields, SingleVersionConverter, apply, has_valid_managed_fields,
    keep_times_if_unchanged, merge_scale_managed_fields, scale_managed_fields, track_update,
};
pub use strategic::strategic_patch;
