//! The `stamp` file, which names the folder's format and the last acknowledged revision.
//!
//! A database or a WAL that has lost its last commits still looks valid by itself. Comparing its revision with the
//! stamp's is what reveals the loss.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use coracle_api::Revision;

use crate::error::OpenErrorKind;
use crate::folder::Folder;

const MAGIC: &str = "coracle-store ";
const FORMAT: u32 = 3;
/// This revision in the stamp means that the store was still being created.
const UNFINISHED: Revision = Revision(0);
/// A stamp fits in one disk sector, so a power cut leaves either the old stamp or the new one.
const MAX_STAMP_BYTES: u64 = 512;

/// The stamp file, open for writing.
pub(crate) struct Stamp {
    file: File,
    /// Every write up to this revision was made durable, and may have been acknowledged.
    pub(crate) acknowledged: Revision,
}

impl Stamp {
    /// Returns `None` if the folder has no store, or one whose creation was interrupted. This writes nothing.
    pub(crate) fn read(folder: &Folder) -> Result<Option<Self>, OpenErrorKind> {
        let path = folder.stamp_path();
        let mut bytes = Vec::new();
        if path.try_exists()? {
            File::open(&path)?.take(MAX_STAMP_BYTES).read_to_end(&mut bytes)?;
        }
        if bytes.is_empty() {
            if folder.sled_dir().try_exists()? {
                return Err(OpenErrorKind::Damaged("its stamp file is missing or empty".into()));
            }
            return Ok(None);
        }
        match parse(&String::from_utf8_lossy(&bytes))? {
            UNFINISHED => Ok(None),
            acknowledged => Ok(Some(Self { file: OpenOptions::new().write(true).open(path)?, acknowledged })),
        }
    }

    /// Writes a durable stamp that marks the store as unfinished.
    pub(crate) fn create(folder: &Folder) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(folder.stamp_path())?;
        let mut stamp = Self { file, acknowledged: UNFINISHED };
        stamp.advance(UNFINISHED)?;
        stamp.sync()?;
        folder.sync()?;
        Ok(stamp)
    }

    /// Records a durable revision, without syncing. If a power cut undoes this, the older revision in the stamp is
    /// still a correct lower bound.
    pub(crate) fn advance(&mut self, revision: Revision) -> io::Result<()> {
        self.acknowledged = revision;
        self.file.write_all_at(render(revision).as_bytes(), 0)
    }

    pub(crate) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

fn render(Revision(revision): Revision) -> String {
    format!("{MAGIC}{FORMAT}\n{revision:020} {:08x}\n", crc32fast::hash(&revision.to_be_bytes()))
}

fn parse(text: &str) -> Result<Revision, OpenErrorKind> {
    let mut words = text.strip_prefix(MAGIC).unwrap_or_default().split_ascii_whitespace();
    match words.next().and_then(|word| word.parse().ok()) {
        Some(format @ 1..FORMAT) => Err(OpenErrorKind::UnreleasedFormat(format)),
        Some(format) if format > FORMAT => Err(OpenErrorKind::NewerFormat(format)),
        _ => {
            // Rendering the revision again checks the checksum, and every other byte.
            let revision = words.next().and_then(|word| word.parse().ok()).filter(|revision| render(*revision) == text);
            revision.ok_or_else(|| OpenErrorKind::Damaged("its stamp file is unreadable".into()))
        }
    }
}
