//! Format 1 of a backup, as `docs/durability.md` describes it. Changing any of this is a new format.

use std::io::{self, BufRead, BufReader, Read};
use std::iter;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use coracle_api::{ObjectKey, Result, Revision};
use coracle_store::{Dump, Record, Summary};
use crc32fast::Hasher;

/// What a backup of any format begins with.
pub const MAGIC: &str = "coracle-backup ";
const FORMAT: u32 = 1;
const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub enum BackupError {
    Foreign,
    NewerFormat(u32),
    CutShort(u64),
    Damaged(u64),
    Io(io::Error),
}

impl std::error::Error for BackupError {}

impl std::fmt::Display for BackupError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Foreign => write!(out, "it is not a Coracle backup"),
            Self::NewerFormat(format) => write!(out, "it has format {format}, which needs a newer Coracle"),
            Self::CutShort(length) => write!(out, "it is cut short after {length} bytes"),
            Self::Damaged(offset) => write!(out, "it is damaged near byte {offset}"),
            Self::Io(cause) => cause.fmt(out),
        }
    }
}

impl From<io::Error> for BackupError {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

/// Each checksum covers all lengths and contents so far, so that frames cannot be dropped or swapped either.
fn put_frame(out: &mut Vec<u8>, sum: &mut Hasher, parts: &[&[u8]]) {
    let length = (parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes();
    for checked in [&[&length[..]][..], parts] {
        for part in checked {
            sum.update(part);
            out.put_slice(part);
        }
        out.put_u32(sum.clone().finalize());
    }
}

pub(super) fn write(credentials: &[u8], contents: Dump) -> impl Iterator<Item = Bytes> + Send + use<> {
    let (mut opening, mut sum) = (format!("{MAGIC}{FORMAT}\n").into_bytes(), Hasher::new());
    let [revision, count] = [contents.revision.0, contents.objects.len() as u64].map(u64::to_be_bytes);
    put_frame(&mut opening, &mut sum, &[&revision, &count, credentials]);
    let mut objects = contents.objects.into_iter();
    let chunks = iter::from_fn(move || {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some((collection, record)) = objects.next()
        {
            let mut place = record.revision.0.to_be_bytes().to_vec();
            for text in [&*collection, &record.key.namespace, &record.key.name] {
                place.put_u32(text.len() as u32);
                place.put_slice(text.as_bytes());
            }
            put_frame(&mut chunk, &mut sum, &[&place, &record.body]);
        }
        (!chunk.is_empty()).then_some(chunk)
    });
    iter::once(opening).chain(chunks).map(Bytes::from)
}

/// Reads a backup one object at a time.
pub struct BackupReader<R> {
    input: BufReader<R>,
    offset: u64,
    sum: Hasher,
    pub revision: Revision,
    pub count: u64,
    pub(super) credentials: Bytes,
    taken: u64,
    newest: Revision,
}

impl<R: Read> BackupReader<R> {
    pub fn new(input: R) -> Result<Self, BackupError> {
        let (mut input, mut line) = (BufReader::with_capacity(CHUNK_BYTES, input), Vec::new());
        let offset = input.by_ref().take(64).read_until(b'\n', &mut line)? as u64;
        if line != format!("{MAGIC}{FORMAT}\n").as_bytes() {
            let rest = line.strip_prefix(MAGIC.as_bytes()).ok_or(BackupError::Foreign)?;
            return Err(match String::from_utf8_lossy(rest).trim_end().parse() {
                Ok(format) if format > FORMAT => BackupError::NewerFormat(format),
                _ if input.fill_buf()?.is_empty() => BackupError::CutShort(offset),
                _ => BackupError::Damaged(offset),
            });
        }
        let (sum, credentials) = (Hasher::new(), Bytes::new());
        let mut reader =
            Self { input, offset, sum, revision: Revision(0), count: 0, credentials, taken: 0, newest: Revision(1) };
        let mut header = reader.frame()?;
        // Revisions are signed in Kubernetes' clients, and a restore needs room to jump.
        let (Ok(revision @ ..0x4000_0000_0000_0000), Ok(count)) = (header.try_get_u64(), header.try_get_u64()) else {
            return Err(BackupError::Damaged(offset));
        };
        Ok(Self { revision: Revision(revision), count, credentials: header, ..reader })
    }

    /// `None` only at the end of a whole backup.
    pub fn object(&mut self) -> Result<Option<(String, Arc<Record>)>, BackupError> {
        let damaged = BackupError::Damaged(self.offset);
        if self.taken == self.count {
            return if self.input.fill_buf()?.is_empty() { Ok(None) } else { Err(damaged) };
        }
        let is_in_order = |newest, last, revision| newest < revision && revision <= last;
        let object = parse_object(self.frame()?);
        let object = object.filter(|(_, record)| is_in_order(self.newest, self.revision, record.revision));
        let (collection, record) = object.ok_or(damaged)?;
        (self.taken, self.newest) = (self.taken + 1, record.revision);
        Ok(Some((collection, Arc::new(record))))
    }

    fn frame(&mut self) -> Result<Bytes, BackupError> {
        let length = self.checked(4)?.get_u32();
        self.checked(length as usize)
    }

    fn checked(&mut self, length: usize) -> Result<Bytes, BackupError> {
        let (start, mut bytes) = (self.offset, Vec::with_capacity(length.min(CHUNK_BYTES) + 4));
        self.offset += self.input.by_ref().take(length as u64 + 4).read_to_end(&mut bytes)? as u64;
        if bytes.len() < length + 4 {
            return Err(BackupError::CutShort(self.offset));
        }
        self.sum.update(&bytes[..length]);
        if bytes[length..] != self.sum.clone().finalize().to_be_bytes() {
            return Err(BackupError::Damaged(start));
        }
        bytes.truncate(length);
        Ok(bytes.into())
    }
}

fn parse_object(mut frame: Bytes) -> Option<(String, Record)> {
    let revision = Revision(frame.try_get_u64().ok()?);
    let mut text = || {
        let length = (frame.try_get_u32().ok()? as usize..=frame.len()).next()?;
        String::from_utf8(frame.split_to(length).into()).ok()
    };
    let (collection, key) = (text()?, ObjectKey { namespace: text()?, name: text()? });
    Some((collection, Record { key, revision, body: frame, summary: Summary::default() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects() -> Vec<(String, Arc<Record>)> {
        let record = |revision, name, body: &'static str| {
            let (key, summary) = (ObjectKey::new("shop", name), Summary::default());
            ("pods".to_owned(), Arc::new(Record { key, revision: Revision(revision), body: body.into(), summary }))
        };
        vec![record(2, "a", "{}"), record(5, "b", ""), record(9, "ç", "{\"x\":\n1}")]
    }

    fn file(objects: Vec<(String, Arc<Record>)>) -> Vec<u8> {
        let objects = objects.into_iter().map(|(collection, record)| (collection.into(), record)).collect();
        write(b"keys", Dump { revision: Revision(9), objects }).flatten().collect()
    }

    fn read(bytes: &[u8]) -> Result<Vec<(String, Arc<Record>)>, BackupError> {
        let mut reader = BackupReader::new(bytes)?;
        assert_eq!((reader.revision, &*reader.credentials), (Revision(9), &b"keys"[..]));
        iter::from_fn(|| reader.object().transpose()).collect()
    }

    #[test]
    fn what_was_written_is_read() {
        assert_eq!(read(&file(objects())).unwrap(), objects());
    }

    #[test]
    fn every_cut_every_flipped_bit_and_anything_added_is_refused() {
        let whole = file(objects());
        for length in MAGIC.len()..whole.len() {
            assert!(
                matches!(read(&whole[..length]), Err(BackupError::CutShort(at)) if at == length as u64),
                "{length}"
            );
        }
        for bit in 0..whole.len() * 8 {
            let mut harmed = whole.clone();
            harmed[bit / 8] ^= 1 << (bit % 8);
            let error = read(&harmed).unwrap_err();
            assert!(bit / 8 <= MAGIC.len() || matches!(error, BackupError::Damaged(_)), "{bit}: {error}");
        }
        assert!(matches!(read(&[&whole[..], b"\n"].concat()), Err(BackupError::Damaged(_))));
    }

    #[test]
    fn revisions_out_of_order_are_refused() {
        assert!(matches!(read(&file(objects().into_iter().rev().collect())), Err(BackupError::Damaged(_))));
    }
}
