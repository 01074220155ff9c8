//! Builds the errors that the test controls return.

use std::collections::BTreeSet;

/// How many names an error lists.
const MAX_LISTED_NAMES: usize = 10;

/// Converts an unexpected error, with all its causes.
pub(crate) fn internal(error: anyhow::Error) -> tonic::Status {
    tonic::Status::internal(format!("{error:#}"))
}

/// Lists the first few names in alphabetical order, so that an error can say what exists.
pub(crate) fn list_names<'a>(names: impl Iterator<Item = &'a String>) -> String {
    let names: BTreeSet<&str> = names.map(String::as_str).collect();
    let shown = Vec::from_iter(names.iter().copied().take(MAX_LISTED_NAMES)).join(", ");
    match names.len() {
        0 => "none".to_owned(),
        1..=MAX_LISTED_NAMES => shown,
        count => format!("{shown} and {} more", count - MAX_LISTED_NAMES),
    }
}
