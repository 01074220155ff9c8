//! The patch formats and field ownership. No I/O. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod json;
mod strategic;

pub use json::{json_patch, merge_patch};
pub use strategic::strategic_patch;
