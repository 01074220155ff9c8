//! The compression of one object. sled writes each byte some five times and keeps it some four, so this saves more
//! time than it takes.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};

/// A lease, an event and a pod: most of any object's text is in them. Part of format 2, so it never changes.
const DICTIONARY: &[u8] = include_bytes!("dictionary.txt");

/// The best ratio that LZ4 can reach.
const MOST_GROWTH: usize = 255;

pub(super) fn pack(plain: &[u8]) -> Vec<u8> {
    compress_prepend_size_with_dict(plain, DICTIONARY)
}

pub(super) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let length = u32::from_le_bytes(*packed.first_chunk()?) as usize;
    (length <= packed.len() * MOST_GROWTH).then(|| decompress_size_prepended_with_dict(packed, DICTIONARY).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_dictionary_is_that_of_format_2() {
        assert_eq!(crc32fast::hash(DICTIONARY), 0x18445f0f);
    }

    #[test]
    fn what_was_packed_comes_back_and_nothing_else_does() {
        for plain in [b"".as_slice(), DICTIONARY, &[0; 3 << 20]] {
            let packed = pack(plain);
            assert!(unpack(&packed).as_deref() == Some(plain));
            assert_eq!(unpack(&packed[..packed.len() - 1]), None);
        }
        assert_eq!(unpack(&[0xff; 8]), None);
    }
}
