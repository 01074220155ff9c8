//! Names that the server generates from a prefix.

/// The alphabet has no vowels and no digits that resemble them, so that a suffix cannot spell a word.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const MAX_NAME_LENGTH: usize = 63;

/// Appends a random suffix to `prefix`, which is shortened if the name would be too long.
pub(crate) fn generate_name(prefix: &str) -> String {
    let prefix = &prefix[..prefix.floor_char_boundary(MAX_NAME_LENGTH - SUFFIX_LENGTH)];
    let suffix = std::iter::repeat_with(|| char::from(SUFFIX_ALPHABET[fastrand::usize(..SUFFIX_ALPHABET.len())]));
    prefix.chars().chain(suffix.take(SUFFIX_LENGTH)).collect()
}
