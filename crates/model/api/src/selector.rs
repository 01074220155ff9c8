//! Choosing objects by their labels or fields.

mod field;
mod label;
mod parse;

pub use field::{FieldSelector, FieldTerm};
pub use label::{LabelSelector, Operator, Requirement};

/// The longest selector text that is parsed.
const MAX_LENGTH: usize = 64 * 1024;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

fn check_length(text: &str) -> Result<(), Error> {
    if text.len() > MAX_LENGTH {
        return Err(Error(format!("a selector may not be longer than {MAX_LENGTH} bytes")));
    }
    Ok(())
}
