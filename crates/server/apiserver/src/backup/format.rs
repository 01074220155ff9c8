//! Encodes and decodes a backup file, which `docs/durability.md` describes. Any change needs a new format number.

use std::io::{self, BufRead, BufReader, Read};
use std::iter;
use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes};
use coracle_api::{ObjectKey, Revision};
use coracle_store::{Dump, Record, Summary};
use crc32fast::Hasher;

/// The first bytes of a backup of any format.
pub const MAGIC: &str = "coracle-backup ";
const FORMAT: u32 = 1;
const CHUNK_BYTES: usize = 256 << 10;

/// Why a file cannot be read as a backup.
#[derive(Debug)]
pub enum BackupError {
    /// The file does not start with [`MAGIC`].
    NotABackup,
    /// A later release wrote the file, in this format.
    NewerFormat(u32),
    /// The file ends too early, after this many bytes.
    Truncated(u64),
    /// A checksum or a value is wrong near this offset.
    Damaged(u64),
    /// Reading the file failed.
    Io(io::Error),
}

impl std::error::Error for BackupError {}

impl std::fmt::Display for BackupError {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::NotABackup => write!(out, "it is not a Coracle backup"),
            Self::NewerFormat(format) => write!(out, "it has format {format}, which needs a newer Coracle"),
            Self::Truncated(length) => write!(out, "it is cut short after {length} bytes"),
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

/// Appends one frame: a length, a checksum, the concatenated `parts`, and another checksum. Each checksum covers all
/// lengths and contents in the file so far, so a frame that is missing or out of order is detected too.
fn put_frame(out: &mut Vec<u8>, checksum: &mut Hasher, parts: &[&[u8]]) {
    let length = (parts.iter().map(|part| part.len()).sum::<usize>() as u32).to_be_bytes();
    for section in [&[&length[..]][..], parts] {
        for part in section {
            checksum.update(part);
            out.put_slice(part);
        }
        out.put_u32(checksum.clone().finalize());
    }
}

/// Returns the backup file as a sequence of chunks.
pub(super) fn encode(credentials: &[u8], dump: Dump) -> impl Iterator<Item = Bytes> + Send + use<> {
    let mut file_header = format!("{MAGIC}{FORMAT}\n").into_bytes();
    let mut checksum = Hasher::new();
    let [revision, count] = [dump.revision.0, dump.objects.len() as u64].map(u64::to_be_bytes);
    put_frame(&mut file_header, &mut checksum, &[&revision, &count, credentials]);
    let mut objects = dump.objects.into_iter();
    let chunks = iter::from_fn(move || {
        let mut chunk = Vec::new();
        while chunk.len() < CHUNK_BYTES
            && let Some((collection, record)) = objects.next()
        {
            let mut object_header = record.revision.0.to_be_bytes().to_vec();
            for text in [&*collection, &record.key.namespace, &record.key.name] {
                object_header.put_u32(text.len() as u32);
                object_header.put_slice(text.as_bytes());
            }
            put_frame(&mut chunk, &mut checksum, &[&object_header, &record.body.bytes()]);
        }
        (!chunk.is_empty()).then_some(chunk)
    });
    iter::once(file_header).chain(chunks).map(Bytes::from)
}

/// Reads a backup one object at a time.
pub struct BackupReader<R> {
    input: BufReader<R>,
    offset: u64,
    checksum: Hasher,
    /// The revision at which the backup was taken.
    pub revision: Revision,
    /// The number of objects in the backup.
    pub count: u64,
    pub(super) credentials: Bytes,
    objects_read: u64,
    /// The revision of the last object that was read. Objects must be in revision order.
    last_object_revision: Revision,
}

impl<R: Read> BackupReader<R> {
    /// Reads the file's first line and its header.
    pub fn new(input: R) -> Result<Self, BackupError> {
        let mut input = BufReader::with_capacity(CHUNK_BYTES, input);
        let mut line = Vec::new();
        let offset = input.by_ref().take(64).read_until(b'\n', &mut line)? as u64;
        if line != format!("{MAGIC}{FORMAT}\n").as_bytes() {
            let rest = line.strip_prefix(MAGIC.as_bytes()).ok_or(BackupError::NotABackup)?;
            return Err(match String::from_utf8_lossy(rest).trim_end().parse() {
                Ok(format) if format > FORMAT => BackupError::NewerFormat(format),
                _ if input.fill_buf()?.is_empty() => BackupError::Truncated(offset),
                _ => BackupError::Damaged(offset),
            });
        }
        let checksum = Hasher::new();
        let credentials = Bytes::new();
        let mut reader = Self {
            input,
            offset,
            checksum,
            revision: Revision(0),
            count: 0,
            credentials,
            objects_read: 0,
            last_object_revision: Revision(1),
        };
        let mut header = reader.read_frame()?;
        // Kubernetes' clients parse revisions as signed 64-bit integers, and a restore needs room to add to this one.
        let (Ok(revision @ ..0x4000_0000_0000_0000), Ok(count)) = (header.try_get_u64(), header.try_get_u64()) else {
            return Err(BackupError::Damaged(offset));
        };
        Ok(Self { revision: Revision(revision), count, credentials: header, ..reader })
    }

    /// Returns the next object with the name of its collection. Returns `None` only at the end of an intact backup.
    pub fn next_object(&mut self) -> Result<Option<(String, Arc<Record>)>, BackupError> {
        let damaged = BackupError::Damaged(self.offset);
        if self.objects_read == self.count {
            return if self.input.fill_buf()?.is_empty() { Ok(None) } else { Err(damaged) };
        }
        let valid_revisions = self.last_object_revision.0 + 1..=self.revision.0;
        let object = parse_object(self.read_frame()?);
        let object = object.filter(|(_, record)| valid_revisions.contains(&record.revision.0));
        let (collection, record) = object.ok_or(damaged)?;
        self.objects_read += 1;
        self.last_object_revision = record.revision;
        Ok(Some((collection, Arc::new(record))))
    }

    fn read_frame(&mut self) -> Result<Bytes, BackupError> {
        let length = self.read_verified(4)?.get_u32();
        self.read_verified(length as usize)
    }

    /// Reads `length` bytes, and verifies the checksum that follows them.
    fn read_verified(&mut self, length: usize) -> Result<Bytes, BackupError> {
        let start = self.offset;
        let mut bytes = Vec::with_capacity(length.min(CHUNK_BYTES) + 4);
        self.offset += self.input.by_ref().take(length as u64 + 4).read_to_end(&mut bytes)? as u64;
        if bytes.len() < length + 4 {
            return Err(BackupError::Truncated(self.offset));
        }
        self.checksum.update(&bytes[..length]);
        if bytes[length..] != self.checksum.clone().finalize().to_be_bytes() {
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
    let collection = text()?;
    let key = ObjectKey { namespace: text()?, name: text()? };
    Some((collection, Record { key, revision, body: frame.into(), summary: Summary::default() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objects() -> Vec<(String, Arc<Record>)> {
        let record = |revision, name, body: &'static str| {
            let key = ObjectKey::new("shop", name);
            let summary = Summary::default();
            ("pods".to_owned(), Arc::new(Record { key, revision: Revision(revision), body: body.into(), summary }))
        };
        vec![record(2, "a", "{}"), record(5, "b", ""), record(9, "ç", "{\"x\":\n1}")]
    }

    fn file(objects: Vec<(String, Arc<Record>)>) -> Vec<u8> {
        let objects = objects.into_iter().map(|(collection, record)| (collection.into(), record)).collect();
        encode(b"keys", Dump { revision: Revision(9), objects }).flatten().collect()
    }

    fn read(bytes: &[u8]) -> Result<Vec<(String, Arc<Record>)>, BackupError> {
        let mut reader = BackupReader::new(bytes)?;
        assert_eq!((reader.revision, &*reader.credentials), (Revision(9), &b"keys"[..]));
        iter::from_fn(|| reader.next_object().transpose()).collect()
    }

    #[test]
    fn a_backup_round_trips() {
        assert_eq!(read(&file(objects())).unwrap(), objects());
    }

    #[test]
    fn every_truncation_every_flipped_bit_and_trailing_data_are_refused() {
        let whole = file(objects());
        for length in MAGIC.len()..whole.len() {
            assert!(
                matches!(read(&whole[..length]), Err(BackupError::Truncated(at)) if at == length as u64),
                "{length}"
            );
        }
        for bit in 0..whole.len() * 8 {
            let mut damaged = whole.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let error = read(&damaged).unwrap_err();
            assert!(bit / 8 <= MAGIC.len() || matches!(error, BackupError::Damaged(_)), "{bit}: {error}");
        }
        assert!(matches!(read(&[&whole[..], b"\n"].concat()), Err(BackupError::Damaged(_))));
    }

    #[test]
    fn revisions_out_of_order_are_refused() {
        assert!(matches!(read(&file(objects().into_iter().rev().collect())), Err(BackupError::Damaged(_))));
    }
}
