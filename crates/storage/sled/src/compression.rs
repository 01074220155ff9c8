//! Compresses one object with LZ4. sled writes each byte about five times and keeps about four copies of it, so
//! compressing first saves more time than it takes.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

/// A Lease, an Event and a Pod, which contain most of the text of any object. The dictionary is part of the stored
/// format: changing one byte would make existing folders unreadable.
const DICTIONARY: &[u8] = include_bytes!("dictionary.txt");

/// LZ4 cannot compress by more than this factor.
const MAX_COMPRESSION_RATIO: usize = 255;

/// Returns the length of `bytes` as a little-endian `u32`, followed by their LZ4 block.
pub(crate) fn compress(bytes: &[u8]) -> Vec<u8> {
    compress_prepend_size_with_dict(bytes, DICTIONARY)
}

/// Returns `None` if the input is damaged. The length is checked first, or damage could cause a 4 GiB allocation.
pub(crate) fn decompress(compressed: &[u8]) -> Option<Vec<u8>> {
    let length = u32::from_le_bytes(*compressed.first_chunk()?) as usize;
    if length > compressed.len() * MAX_COMPRESSION_RATIO {
        return None;
    }
    decompress_size_prepended_with_dict(compressed, DICTIONARY).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dictionary_has_not_changed() {
        assert_eq!(crc32fast::hash(DICTIONARY), 0x18445f0f);
    }

    #[test]
    fn compression_round_trips_and_damaged_input_is_refused() {
        for original in [b"".as_slice(), DICTIONARY, &[0; 3 << 20]] {
            let compressed = compress(original);
            assert!(decompress(&compressed).as_deref() == Some(original));
            assert_eq!(decompress(&compressed[..compressed.len() - 1]), None);
        }
        assert_eq!(decompress(&[0xff; 8]), None);
    }
}
