//! The patch formats and field ownership. No I/O. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod json;
mod ownership;
#[cfg(test)]
mod properties;
mod strategic;

pub use json::{json_patch, merge_patch};
pub use ownership::{
    Manager, apply, has_sound_managed_fields, keep_times_if_unchanged, merge_scale_managed_fields,
    scale_managed_fields, track,
};
pub use strategic::strategic_patch;
