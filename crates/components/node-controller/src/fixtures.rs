//! Builds objects for unit tests.

/// Parses a view, in which every field that `json` lacks has its default.
pub(crate) fn parse<T: serde::de::DeserializeOwned>(json: serde_json::Value) -> T {
    serde_json::from_value(json).unwrap()
}
