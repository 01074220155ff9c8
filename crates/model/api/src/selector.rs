//! Label selectors and field selectors.

mod field;
mod index;
mod label;
mod parse;

pub use field::{FieldSelector, FieldTerm};
pub use index::SelectorIndex;
pub use label::{LabelSelector, Operator, Requirement};

/// Longer selectors are rejected without being parsed.
const MAX_LENGTH: usize = 64 * 1024;

/// The error for a selector that cannot be parsed.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn check_length(text: &str) -> Result<(), Error> {
    if text.len() > MAX_LENGTH {
        return Err(Error(format!("a selector may not be longer than {MAX_LENGTH} bytes")));
    }
    Ok(())
}
