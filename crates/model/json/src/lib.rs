//! The JSON tree in which the API server holds objects.
//!
//! [`Value`] has much the same interface as `serde_json::Value`, but is tuned for the write path. Short strings and
//! small objects take little memory, a clone shares its objects until one of them is changed, and each object records
//! whether it is unchanged since it was read from storage, so that later steps can skip it. The crate knows nothing of
//! Kubernetes kinds or schemas.
//!
//! This crate is internal: see `docs/stability.md`.
#![doc(hidden)]

mod map;
mod path;
mod path_check;
mod value;

pub use compact_str::{CompactString as Text, format_compact as format_text};
pub use map::OrderedMap;
pub use path::Path;
pub use path_check::PathCheck;
pub use serde_json::Number;
pub use value::{Expression, Map, Serialized, Value, write_string};
