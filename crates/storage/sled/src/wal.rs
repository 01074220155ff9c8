//! The write-ahead log, in the file `journal`. It holds the newest commits until a checkpoint has put them into sled.
//!
//! A commit to the WAL is one write and one sync of a file whose length never changes. A commit to sled would cost
//! several times as much. The file has two halves: one takes new commits while the other is being checkpointed.
//! `docs/storage.md` describes the bytes.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use bytes::{Buf, BufMut};
use crc32fast::Hasher;
use sled::IVec;

use crate::layout::{Entry, HEAD_TAG};
use crate::memtable::Memtable;

/// A half holds about 500 small objects.
const HALF_BYTES: usize = 256 << 10;
/// A frame has a length before its entries, and a checksum after them.
const FRAME_OVERHEAD_BYTES: usize = 8;
/// An entry has the lengths of its key and its value before them.
const ENTRY_OVERHEAD_BYTES: usize = 8;
/// This value length means that the key is removed.
const TOMBSTONE: u32 = u32::MAX;

/// The WAL, open for appending. Each commit is one frame.
pub(crate) struct Wal {
    file: File,
    /// The offset of the active half in the file.
    half_start: usize,
    /// How many bytes of the active half are in use.
    used_bytes: usize,
    /// The running checksum of the head from before the active half, and of the half's frames so far. A half is
    /// overwritten without being cleared, and this keeps a leftover frame from being taken for the next one.
    checksum: Hasher,
}

impl Wal {
    /// Creates or empties the file. `head` is the head's value in sled. The whole file is written here, so that no
    /// later sync has to wait for the file system to allocate blocks.
    pub(crate) fn create(path: &Path, head: &[u8]) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.write_all_at(&vec![0; 2 * HALF_BYTES], 0)?;
        file.sync_data()?;
        Ok(Self { file, half_start: 0, used_bytes: 0, checksum: initial_checksum(head) })
    }

    /// Starts to overwrite the other half, whose commits must all be durable in sled. `head` is the head's value after
    /// the last commit.
    pub(crate) fn switch_half(&mut self, head: &[u8]) {
        self.half_start = HALF_BYTES - self.half_start;
        self.used_bytes = 0;
        self.checksum = initial_checksum(head);
    }

    pub(crate) fn fits_in_empty_half(entries: &[Entry]) -> bool {
        frame_bytes(entries) <= HALF_BYTES
    }

    pub(crate) fn has_room(&self, entries: &[Entry]) -> bool {
        self.used_bytes + frame_bytes(entries) <= HALF_BYTES
    }

    /// Appends one frame and makes it durable. The active half must have room for it.
    pub(crate) fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let size = frame_bytes(entries);
        let mut frame = Vec::with_capacity(size);
        frame.put_u32((size - FRAME_OVERHEAD_BYTES) as u32);
        for (key, value) in entries {
            frame.put_u32(key.len() as u32);
            frame.put_u32(value.as_ref().map_or(TOMBSTONE, |value| value.len() as u32));
            frame.put_slice(key);
            frame.put_slice(value.as_deref().unwrap_or_default());
        }
        self.checksum.update(&frame);
        frame.put_u32(self.checksum.clone().finalize());
        self.file.write_all_at(&frame, (self.half_start + self.used_bytes) as u64)?;
        self.used_bytes += size;
        self.file.sync_data()
    }
}

/// Reads the intact commits that follow `head`, which is the head's value in sled.
///
/// A torn frame or a missing file is no error here. Only the stamp can tell whether an acknowledged commit was lost.
pub(crate) fn read_commits_after(path: &Path, head: &[u8]) -> io::Result<Memtable> {
    let bytes = if path.try_exists()? { fs::read(path)? } else { Vec::new() };
    let mut memtable = Memtable::default();
    // Either half may hold the earlier commits, so the first half is tried again after the second.
    for mut half in bytes.chunks(HALF_BYTES).chain(bytes.chunks(HALF_BYTES).take(1)) {
        let mut checksum = initial_checksum(memtable.get(&[HEAD_TAG]).unwrap_or(head));
        while let Some(mut frame) = take_frame(&mut half, &mut checksum) {
            memtable.add(std::iter::from_fn(|| take_entry(&mut frame)));
        }
    }
    Ok(memtable)
}

fn frame_bytes(entries: &[Entry]) -> usize {
    let entry_bytes =
        |(key, value): &Entry| ENTRY_OVERHEAD_BYTES + key.len() + value.as_ref().map_or(0, |value| value.len());
    FRAME_OVERHEAD_BYTES + entries.iter().map(entry_bytes).sum::<usize>()
}

fn initial_checksum(head: &[u8]) -> Hasher {
    let mut checksum = Hasher::new();
    checksum.update(head);
    checksum
}

/// Removes one frame from the front of `bytes` and returns its entries, or `None` if its checksum is wrong.
fn take_frame<'a>(bytes: &mut &'a [u8], checksum: &mut Hasher) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(*bytes.first_chunk()?) as usize;
    let frame = bytes.split_off(..length.checked_add(4)?)?;
    checksum.update(frame);
    (bytes.try_get_u32().ok()? == checksum.clone().finalize()).then(|| &frame[4..])
}

fn take_entry(bytes: &mut &[u8]) -> Option<Entry> {
    let key_length = bytes.try_get_u32().ok()?;
    let value_length = bytes.try_get_u32().ok()?;
    let mut take = |length: u32| bytes.split_off(..length as usize).map(IVec::from);
    Some((take(key_length)?, if value_length == TOMBSTONE { None } else { Some(take(value_length)?) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn insertion(key: &str) -> Entry {
        (key.into(), Some("value".into()))
    }

    /// Returns the replayed keys in order, without the head. A removed key has a minus sign before it.
    fn replayed_keys(path: &Path, head: &str) -> String {
        let entries = read_commits_after(path, head.as_bytes()).unwrap().into_sorted_entries();
        let show = |(key, value): &Entry| format!("{}{}", value.as_ref().map_or("-", |_| ""), key.escape_ascii());
        entries.iter().filter(|(key, _)| *key != [HEAD_TAG]).map(show).collect()
    }

    #[test]
    fn exactly_the_frames_after_a_head_are_replayed() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut wal = Wal::create(&path, b"0").unwrap();
        let commit = |wal: &mut Wal, entry, head: &str| {
            wal.append(&[entry, ((&[HEAD_TAG]).into(), Some(head.into()))]).unwrap();
        };
        let replay_after = |heads: [&str; 3]| heads.map(|head| replayed_keys(&path, head));
        commit(&mut wal, insertion("a"), "1");
        commit(&mut wal, insertion("b"), "2");
        wal.switch_half(b"2");
        commit(&mut wal, ("a".into(), None), "3");
        assert_eq!(replay_after(["0", "2", "3"]), ["b", "-a", ""]);

        // This frame ends exactly where the leftover frame of "b" begins, and that one must not be replayed.
        wal.switch_half(b"3");
        commit(&mut wal, insertion("c"), "4");
        assert_eq!(replay_after(["2", "3", "4"]), ["-ac", "c", ""]);
    }

    #[test]
    fn no_part_of_a_torn_frame_is_replayed() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut wal = Wal::create(&path, b"").unwrap();
        wal.append(&[insertion("a")]).unwrap();
        let first_frame_end = wal.used_bytes;
        wal.append(&[insertion("b"), insertion("c")]).unwrap();
        let intact = fs::read(&path).unwrap()[..wal.used_bytes].to_vec();
        for offset in first_frame_end..wal.used_bytes {
            let mut flipped = intact.clone();
            flipped[offset] ^= 0x80;
            for bytes in [&flipped, &intact[..offset]] {
                fs::write(&path, bytes).unwrap();
                assert_eq!(replayed_keys(&path, ""), "a", "at {offset}");
            }
        }
    }
}
