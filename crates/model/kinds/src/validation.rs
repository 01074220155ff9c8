//! The building blocks of validation: the cursor, and the rules and warnings that many kinds share.

pub(crate) mod addresses;
mod cursor;
pub(crate) mod labels;
pub(crate) mod metadata;
pub(crate) mod syntax;
pub(crate) mod warnings;

pub(crate) use cursor::causes_of;
pub use cursor::{Cursor, causes, causes_with};
