//! Encodes and decodes SPDY header blocks. All blocks in one direction form a single zlib stream.

use std::collections::HashMap;

use bytes::Buf;
use flate2::{Decompress, FlushDecompress};

const MAX_BLOCK_BYTES: usize = 8 << 10;
/// The first part of the protocol's fixed zlib dictionary. Each word is preceded by its length, and [`DICTIONARY_TEXT`] follows
/// the last one.
const DICTIONARY_WORDS: &str = "\
    options|head|post|put|delete|trace|accept|accept-charset|accept-encoding|accept-language|accept-ranges|age|a\
    llow|authorization|cache-control|connection|content-base|content-encoding|content-language|content-length|co\
    ntent-location|content-md5|content-range|content-type|date|etag|expect|expires|from|host|if-match|if-modifie\
    d-since|if-none-match|if-range|if-unmodified-since|last-modified|location|max-forwards|pragma|proxy-authenti\
    cate|proxy-authorization|range|referer|retry-after|server|te|trailer|transfer-encoding|upgrade|user-agent|va\
    ry|via|warning|www-authenticate|method|get|status|200 OK|version|HTTP/1.1|url|public|set-cookie|keep-alive|o\
    rigin";
const DICTIONARY_TEXT: &str = "\
    100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505203 Non-Authoritat\
    ive Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden404 Not Found5\
    00 Internal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct N\
    ov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,applic\
    ation/xml,application/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf\
    -8charset=iso-8859-1,utf-,*,enq=0.";

/// Header values by lower-case name.
pub(crate) type Headers = HashMap<String, String>;

/// The compression state of one connection.
pub(super) struct Codec {
    /// The decompressor, which is created at the first block, after the zlib header has been skipped.
    inflater: Option<Decompress>,
    has_written: bool,
}

fn dictionary() -> Vec<u8> {
    let length_prefixed = |word: &str| [&(word.len() as u32).to_be_bytes(), word.as_bytes()].concat();
    DICTIONARY_WORDS.split('|').flat_map(length_prefixed).chain(DICTIONARY_TEXT.bytes()).collect()
}

impl Codec {
    pub(super) fn new() -> Self {
        Self { inflater: None, has_written: false }
    }

    /// Decodes the client's next header block. Returns `None` if it is malformed or too large.
    pub(super) fn read(&mut self, mut block: &[u8]) -> Option<Headers> {
        if self.inflater.is_none() {
            let names_dictionary = block.get(1)? & 0x20 != 0;
            block = block.get(if names_dictionary { 6 } else { 2 }..)?;
            self.inflater.insert(Decompress::new(false)).set_dictionary(&dictionary()).ok()?;
        }
        let mut plain = Vec::with_capacity(MAX_BLOCK_BYTES);
        self.inflater.as_mut()?.decompress_vec(block, &mut plain, FlushDecompress::Sync).ok()?;
        let mut rest = Some(&plain[..]).filter(|plain| plain.len() < MAX_BLOCK_BYTES)?;
        let count = rest.try_get_u32().ok()?;
        let mut text = || {
            let length = rest.try_get_u32().ok()? as usize;
            rest.split_off(..length).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
        };
        (0..count).map(|_| Some((text()?.to_ascii_lowercase(), text()?))).collect()
    }

    /// Encodes a block with no headers, which is all that the server sends. That needs no compressor: it is a stored
    /// deflate block with a count of zero, followed by a flush.
    pub(super) fn write_empty(&mut self) -> Vec<u8> {
        let zlib_header: &[u8] = if std::mem::replace(&mut self.has_written, true) { &[] } else { &[0x78, 0x01] };
        [zlib_header, &[0, 4, 0, !4, !0, 0, 0, 0, 0], &[0, 0, 0, !0, !0]].concat()
    }
}

#[cfg(test)]
mod tests {
    use flate2::{Compress, Compression, FlushCompress};

    use super::*;

    fn block(deflater: &mut Compress, count: u32, texts: &[&str]) -> Vec<u8> {
        let length_prefixed = |text: &&str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        let plain: Vec<u8> = count.to_be_bytes().into_iter().chain(texts.iter().flat_map(length_prefixed)).collect();
        let mut block = Vec::with_capacity(1024);
        deflater.compress_vec(&plain, &mut block, FlushCompress::Sync).unwrap();
        block
    }

    #[test]
    fn blocks_are_read_against_the_dictionary_and_one_another_and_bad_ones_are_refused() {
        let mut deflater = Compress::new(Compression::best(), true);
        let mut codec = Codec::new();
        assert_eq!(deflater.set_dictionary(&dictionary()).unwrap(), 0xe3c6_a7c2);
        for value in ["keep-alive", "keep-alive, again"] {
            let read = codec.read(&block(&mut deflater, 1, &["Connection", value]));
            assert_eq!(read, Some([("connection".to_owned(), value.to_owned())].into()));
        }
        assert_eq!(codec.read(&block(&mut deflater, u32::MAX, &["a", "b"])), None);
        assert_eq!(codec.read(&block(&mut deflater, 1, &["a", &"b".repeat(MAX_BLOCK_BYTES)])), None);
    }
}
