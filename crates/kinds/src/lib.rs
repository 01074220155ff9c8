//! The table of built-in kinds, and what is particular to each. No I/O. Internal: see `docs/stability.md`.
#![doc(hidden)]

mod kind;
mod strategy;

pub use kind::{Kind, Scale, Subresource};
pub use strategy::{Column, Part, Strategy, Write};

/// Every built-in kind that is stored, in the order of discovery.
pub fn builtin() -> Vec<Kind> {
    Vec::new()
}
