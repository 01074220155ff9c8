//! Converts between the API's counts, which are `i32`, and lengths.

/// Counts items, up to the largest number that the API can hold.
pub(crate) fn count<T>(items: impl IntoIterator<Item = T>) -> i32 {
    to_count(items.into_iter().count())
}

/// Converts a length to a count, up to the largest number that the API can hold.
pub(crate) fn to_count(length: usize) -> i32 {
    length.try_into().unwrap_or(i32::MAX)
}

/// Converts a count from the API to a length. A negative count becomes zero.
pub(crate) fn to_length(count: i32) -> usize {
    count.try_into().unwrap_or(0)
}
