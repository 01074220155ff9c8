//! The newest commits, until they go into sled together. `docs/storage.md` describes the file.
//!
//! A commit here is one write and one sync, of a file whose length never changes. One to sled costs several times that.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use bytes::{Buf, BufMut};
use crc32fast::Hasher;
use foldhash::HashMap;
use sled::IVec;

use super::layout::HEAD;

/// About 500 small objects. One half of the file takes commits while those of the other go into sled.
const HALF: usize = 256 << 10;
/// What a frame adds to its entries: a length and a checksum.
const FRAMING: usize = 8;
/// In place of a value's length.
const REMOVED: u32 = u32::MAX;

/// A key in sled with its new value, or `None` if it is removed.
pub(super) type Entry = (IVec, Option<IVec>);

pub(super) struct Journal {
    file: File,
    /// Where the half that is in use begins.
    start: usize,
    used: usize,
    /// Of the head before this half and of its frames, so that no frame of an earlier round can pass for the next one.
    checksum: Hasher,
}

fn frame_size(entries: &[Entry]) -> usize {
    let size = |(key, value): &Entry| 8 + key.len() + value.as_ref().map_or(0, |value| value.len());
    FRAMING + entries.iter().map(size).sum::<usize>()
}

impl Journal {
    /// Empties the file. Every byte is written now, so that no later sync has metadata to wait for.
    pub(super) fn create(path: &Path, head: &[u8]) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?;
        file.write_all_at(&vec![0; 2 * HALF], 0)?;
        file.sync_data()?;
        Ok(Self { file, start: 0, used: 0, checksum: following(head) })
    }

    /// Moves to the other half, all of which must be durable in sled by now.
    pub(super) fn turn(&mut self, head: &[u8]) {
        (self.start, self.used, self.checksum) = (HALF - self.start, 0, following(head));
    }

    pub(super) fn could_ever_hold(entries: &[Entry]) -> bool {
        frame_size(entries) <= HALF
    }

    pub(super) fn has_room(&self, entries: &[Entry]) -> bool {
        self.used + frame_size(entries) <= HALF
    }

    /// Makes the entries durable. There must be room for them.
    pub(super) fn append(&mut self, entries: &[Entry]) -> io::Result<()> {
        let size = frame_size(entries);
        let mut frame = Vec::with_capacity(size);
        frame.put_u32((size - FRAMING) as u32);
        for (key, value) in entries {
            frame.put_u32(key.len() as u32);
            frame.put_u32(value.as_ref().map_or(REMOVED, |value| value.len() as u32));
            frame.put_slice(key);
            frame.put_slice(value.as_deref().unwrap_or_default());
        }
        self.checksum.update(&frame);
        frame.put_u32(self.checksum.clone().finalize());
        self.file.write_all_at(&frame, (self.start + self.used) as u64)?;
        self.used += size;
        self.file.sync_data()
    }
}

fn following(head: &[u8]) -> Hasher {
    let mut checksum = Hasher::new();
    checksum.update(head);
    checksum
}

/// What sled has yet to be told.
#[derive(Default)]
pub(super) struct Arrears(HashMap<IVec, Option<IVec>>);

impl Arrears {
    /// The whole frames that follow `head`. Whether any is lost is for the stamp to tell.
    pub(super) fn read(path: &Path, head: &[u8]) -> io::Result<Self> {
        // Formats 1 and 2 have no journal.
        let bytes = if path.try_exists()? { fs::read(path)? } else { Vec::new() };
        let mut arrears = Self::default();
        // Either half may be the earlier.
        for mut rest in bytes.chunks(HALF).chain(bytes.chunks(HALF).take(1)) {
            let reached = arrears.0.get([HEAD].as_slice()).and_then(Option::as_deref);
            let mut checksum = following(reached.unwrap_or(head));
            while let Some(mut frame) = take_frame(&mut rest, &mut checksum) {
                arrears.add(std::iter::from_fn(|| take_entry(&mut frame)));
            }
        }
        Ok(arrears)
    }

    /// A key that is ever removed is set only once, so sled need never hear of one that has come and gone.
    pub(super) fn add(&mut self, entries: impl IntoIterator<Item = Entry>) {
        for (key, value) in entries {
            if value.is_some() || self.0.remove(&key).is_none() {
                self.0.insert(key, value);
            }
        }
    }

    /// `None` if there are none.
    pub(super) fn take(&mut self) -> Option<sled::Batch> {
        let mut batch = (!self.0.is_empty()).then(sled::Batch::default)?;
        for (key, value) in self.0.drain() {
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        Some(batch)
    }
}

fn take_frame<'a>(bytes: &mut &'a [u8], checksum: &mut Hasher) -> Option<&'a [u8]> {
    let length = u32::from_be_bytes(*bytes.first_chunk()?) as usize;
    let frame = bytes.split_off(..length.checked_add(4)?)?;
    checksum.update(frame);
    (bytes.try_get_u32().ok()? == checksum.clone().finalize()).then(|| &frame[4..])
}

fn take_entry(bytes: &mut &[u8]) -> Option<Entry> {
    let (key, value) = (bytes.try_get_u32().ok()?, bytes.try_get_u32().ok()?);
    let mut take = |length: u32| bytes.split_off(..length as usize).map(IVec::from);
    Some((take(key)?, if value == REMOVED { None } else { Some(take(value)?) }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(key: &str) -> Entry {
        (key.into(), Some("value".into()))
    }

    /// The keys in order but for the head, with a minus before those that are removed.
    fn replayed(path: &Path, head: &str) -> String {
        let mut entries = Vec::from_iter(Arrears::read(path, head.as_bytes()).unwrap().0);
        entries.sort();
        let show = |(key, value): &Entry| format!("{}{}", value.as_ref().map_or("-", |_| ""), key.escape_ascii());
        entries.iter().filter(|(key, _)| *key != [HEAD]).map(show).collect()
    }

    #[test]
    fn exactly_the_frames_after_a_head_are_replayed() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut journal = Journal::create(&path, b"0").unwrap();
        let commit = |journal: &mut Journal, entry, head: &str| {
            journal.append(&[entry, ((&[HEAD]).into(), Some(head.into()))]).unwrap();
        };
        let from = |heads: [&str; 3]| heads.map(|head| replayed(&path, head));
        commit(&mut journal, set("a"), "1");
        commit(&mut journal, set("b"), "2");
        journal.turn(b"2");
        commit(&mut journal, ("a".into(), None), "3");
        assert_eq!(from(["0", "2", "3"]), ["b", "-a", ""]);

        // The new frame ends just where an old one begins.
        journal.turn(b"3");
        commit(&mut journal, set("c"), "4");
        assert_eq!(from(["2", "3", "4"]), ["-ac", "c", ""]);
    }

    #[test]
    fn a_torn_frame_is_left_out_whole() {
        let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
        let mut journal = Journal::create(&path, b"").unwrap();
        journal.append(&[set("a")]).unwrap();
        let first = journal.used;
        journal.append(&[set("b"), set("c")]).unwrap();
        let whole = fs::read(&path).unwrap()[..journal.used].to_vec();
        for at in first..journal.used {
            let mut torn = whole.clone();
            torn[at] ^= 0x80;
            for bytes in [&torn, &whole[..at]] {
                fs::write(&path, bytes).unwrap();
                assert_eq!(replayed(&path, ""), "a", "at {at}");
            }
        }
    }
}
