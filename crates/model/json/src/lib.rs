//! The parsed form of an object inside the API server. Internal: see `docs/stability.md`.
//!
//! It reads like `serde_json::Value`, and differs where a write spends its time: short strings and small objects take
//! little memory, a clone shares its objects until one of them is changed, and an object knows whether it is still as
//! it was stored.
#![doc(hidden)]

mod convert;
mod literal;
mod map;
mod parse;
mod path;
mod read;
mod value;
mod write;

pub use compact_str::{CompactString as Text, format_compact as format_text};
pub use literal::{Expression, Serialized};
pub use map::{Map, precedes};
pub use path::Path;
pub use serde_json::Number;
pub use value::Value;
pub use write::write_string;
