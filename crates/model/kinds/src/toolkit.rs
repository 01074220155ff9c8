//! What the rows of the kind table are written with.

mod builtin;
pub(crate) mod column;
mod cursor;
mod defaults;
mod json;
pub(crate) mod labels;
pub(crate) mod metadata;
mod row;
mod rules;
pub(crate) mod syntax;
pub(crate) mod warnings;

pub use cursor::{At, causes};
pub(crate) use defaults::Defaults;
pub use json::ValueExt;
pub(crate) use row::{AlsoChanged, Group, Rechecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS};
