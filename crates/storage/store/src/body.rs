//! The bytes of a stored object, which are compressed once they are unlikely to be read often.
//!
//! The objects of one collection repeat most of each other's text. So each is compressed with another of them as its
//! dictionary, and decompressing it is little more than copying parts of that one.

use std::borrow::Cow;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use lz4_flex::block::{compress_with_dict, decompress_with_dict};

/// A larger body is never compressed, because that is done while the store is locked.
const MAX_COMPRESSED_BODY_BYTES: usize = 32 << 10;
/// A dictionary that shrinks a body by less than this factor is replaced.
const MIN_COMPRESSION_RATIO: usize = 4;
/// A dictionary serves at least this many bodies, or the dictionaries could take more memory than they save.
const MIN_DICTIONARY_USES: usize = 32;
/// The size of the buffers that the blocks of a [`Compressor::packed`] share.
const BUFFER_BYTES: usize = 64 << 10;

/// A serialized object. Clones share the bytes.
#[derive(Clone, Debug)]
pub struct Body(Form);

#[derive(Clone, Debug)]
enum Form {
    Plain(Bytes),
    Compressed {
        /// An LZ4 block.
        block: Bytes,
        dictionary: Arc<Bytes>,
        length: u32,
        /// The number of bytes at the start of the body that are also at the start of the dictionary.
        prefix_length: u32,
    },
}

impl Body {
    /// Returns the length of the object, however it is held.
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Plain(bytes) => bytes.len(),
            Form::Compressed { length, .. } => *length as usize,
        }
    }

    /// Returns whether the object has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the object, decompressing it if necessary.
    pub fn bytes(&self) -> Cow<'_, [u8]> {
        match &self.0 {
            Form::Plain(bytes) => Cow::Borrowed(bytes),
            Form::Compressed { block, dictionary, .. } => Cow::Owned(
                decompress_with_dict(block, self.len(), dictionary).expect("a block never leaves this process"),
            ),
        }
    }

    /// Like [`Self::bytes`], for a caller that keeps the result.
    pub fn to_bytes(&self) -> Bytes {
        match &self.0 {
            Form::Plain(bytes) => bytes.clone(),
            Form::Compressed { .. } => self.bytes().into_owned().into(),
        }
    }

    /// Returns as much of the object's start as can be had without decompressing, which may be all of it or nothing.
    pub fn prefix(&self) -> &[u8] {
        match &self.0 {
            Form::Plain(bytes) => bytes,
            Form::Compressed { dictionary, prefix_length, .. } => &dictionary[..*prefix_length as usize],
        }
    }

    /// Returns whether [`Self::bytes`] has to decompress.
    pub fn is_compressed(&self) -> bool {
        matches!(self.0, Form::Compressed { .. })
    }
}

impl Default for Body {
    fn default() -> Self {
        Bytes::new().into()
    }
}

impl<T: Into<Bytes>> From<T> for Body {
    fn from(bytes: T) -> Self {
        Self(Form::Plain(bytes.into()))
    }
}

impl<T: AsRef<[u8]>> PartialEq<T> for Body {
    fn eq(&self, other: &T) -> bool {
        self.len() == other.as_ref().len() && self.bytes() == other.as_ref()
    }
}

impl PartialEq for Body {
    fn eq(&self, other: &Self) -> bool {
        self.bytes() == other.bytes()
    }
}

impl Eq for Body {}

/// Compresses the bodies of one collection, and chooses the dictionary from among them.
#[derive(Default)]
pub(crate) struct Compressor {
    dictionary: Option<Arc<Bytes>>,
    uses: usize,
    /// The unused rest of the current buffer, if blocks are packed.
    buffer: Option<BytesMut>,
}

impl Compressor {
    /// Returns a compressor that puts consecutive blocks and dictionaries into one buffer, for bodies that are dropped in
    /// the order in which they were compressed. Allocated singly, they would fill the gaps between other objects, and
    /// keep the allocator from returning that memory once those objects are gone.
    pub(crate) fn packed() -> Self {
        Self { buffer: Some(BytesMut::new()), ..Self::default() }
    }

    /// Returns a compressed copy, or `None` if the body is too large. The copy shares no memory with `body`, not even
    /// a dictionary, so it keeps none of that memory from being returned.
    pub(crate) fn compress(&mut self, body: &Body) -> Option<Body> {
        if body.len() > MAX_COMPRESSED_BODY_BYTES {
            return None;
        }
        let bytes = body.bytes();
        let dictionary = self.dictionary.clone().unwrap_or_else(|| Arc::new(self.keep(&bytes)));
        let block = compress_with_dict(&bytes, &dictionary);
        self.uses += 1;
        if self.uses >= MIN_DICTIONARY_USES && block.len() * MIN_COMPRESSION_RATIO > bytes.len() {
            (self.dictionary, self.uses) = (None, 0);
        } else {
            self.dictionary = Some(dictionary.clone());
        }
        let prefix_length = bytes.iter().zip(dictionary.iter()).take_while(|(own, other)| own == other).count() as u32;
        Some(Body(Form::Compressed { block: self.keep(&block), dictionary, length: bytes.len() as u32, prefix_length }))
    }

    fn keep(&mut self, block: &[u8]) -> Bytes {
        let Some(buffer) = &mut self.buffer else { return Bytes::copy_from_slice(block) };
        if buffer.capacity() < block.len() {
            *buffer = BytesMut::with_capacity(BUFFER_BYTES.max(block.len()));
        }
        buffer.extend_from_slice(block);
        buffer.split().freeze()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_text(seed: u64, length: usize) -> String {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..length).map(|_| random.alphanumeric()).collect()
    }

    #[test]
    fn a_compressed_body_has_the_same_bytes() {
        let mut compressor = Compressor::default();
        for (seed, length) in (0..200).zip([0, 1, 13, 700, MAX_COMPRESSED_BODY_BYTES].into_iter().cycle()) {
            let plain = Body::from(random_text(seed % 3, length));
            let compressed = compressor.compress(&plain).unwrap();
            assert!(compressed == plain && compressed == plain.to_bytes() && compressed.len() == length);
            assert!(plain.bytes().starts_with(compressed.prefix()));
            assert!(compressor.compress(&compressed).unwrap() == plain);
        }
        assert_eq!(compressor.compress(&vec![0; MAX_COMPRESSED_BODY_BYTES + 1].into()), None);
    }

    #[test]
    fn packed_blocks_are_adjacent_and_keep_their_bytes() {
        let mut compressor = Compressor::packed();
        let plain = Vec::from_iter((0..200).map(|seed| Body::from(random_text(seed, 1000))));
        let packed = Vec::from_iter(plain.iter().filter_map(|body| compressor.compress(body)));
        assert!(packed == plain);
        let blocks = Vec::from_iter(packed.iter().filter_map(|body| match &body.0 {
            Form::Compressed { block, dictionary, .. } => {
                // A new dictionary lies just before the first block that uses it.
                let (block, dictionary) = (block.as_ptr_range(), dictionary.as_ptr_range());
                Some(if dictionary.end == block.start { dictionary.start..block.end } else { block })
            }
            Form::Plain(_) => None,
        }));
        assert!(blocks.windows(2).filter(|pair| pair[0].end == pair[1].start).count() > 190);
    }

    #[test]
    fn a_copy_does_not_keep_the_dictionary_of_its_original() {
        let original = Compressor::default().compress(&random_text(1, 1000).into()).unwrap();
        let copy = Compressor::packed().compress(&original).unwrap();
        assert!(copy == original);
        assert!(matches!(&original.0, Form::Compressed { dictionary, .. } if Arc::strong_count(dictionary) == 1));
    }

    #[test]
    fn the_dictionary_follows_the_objects() {
        let mut compressor = Compressor::default();
        for template in [random_text(1, 2000), random_text(2, 2000)] {
            let bodies = (0..=MIN_DICTIONARY_USES).map(|number| Body::from(format!("{template}{number}{template}")));
            let last = Vec::from_iter(bodies.filter_map(|body| compressor.compress(&body))).pop().unwrap();
            assert!(last.prefix().starts_with(template.as_bytes()));
            assert!(matches!(last.0, Form::Compressed { block, .. } if block.len() < 100));
        }
    }
}
