//! The file that names the format. It also witnesses the last acknowledged revision, so that a log or a journal
//! that has lost its tail cannot pass for a whole one.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use coracle_api::Revision;

use super::folder::Folder;
use crate::Problem;

const MAGIC: &str = "coracle-store ";
const FORMAT: u32 = 3;
const UNFINISHED: Revision = Revision(0);
/// A stamp fits in one sector, so that it is overwritten whole or not at all.
const MAX_LENGTH: u64 = 512;

pub(super) struct Stamp {
    file: File,
    pub(super) acknowledged: Revision,
}

impl Stamp {
    /// `None` if no store was ever finished in this folder.
    pub(super) fn read(folder: &Folder) -> Result<Option<Self>, Problem> {
        let mut bytes = Vec::new();
        if folder.stamp().try_exists()? {
            File::open(folder.stamp())?.take(MAX_LENGTH).read_to_end(&mut bytes)?;
        }
        if bytes.is_empty() {
            let has_data = folder.sled().try_exists()?;
            return if has_data {
                Err(Problem::Damaged("its stamp file is missing or empty".into()))
            } else {
                Ok(None)
            };
        }
        match parse(&String::from_utf8_lossy(&bytes))? {
            UNFINISHED => Ok(None),
            acknowledged => Ok(Some(Self { file: OpenOptions::new().write(true).open(folder.stamp())?, acknowledged })),
        }
    }

    pub(super) fn create(folder: &Folder) -> io::Result<Self> {
        let file = OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(folder.stamp())?;
        let mut stamp = Self { file, acknowledged: UNFINISHED };
        stamp.advance(UNFINISHED)?;
        stamp.sync()?;
        folder.sync()?;
        Ok(stamp)
    }

    /// Does not sync: a stamp that a power cut sets back is still a true lower bound.
    pub(super) fn advance(&mut self, revision: Revision) -> io::Result<()> {
        self.acknowledged = revision;
        self.file.write_all_at(render(FORMAT, revision).as_bytes(), 0)
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file.sync_data()
    }
}

fn render(format: u32, Revision(revision): Revision) -> String {
    format!("{MAGIC}{format}\n{revision:020} {:08x}\n", crc32fast::hash(&revision.to_be_bytes()))
}

fn parse(text: &str) -> Result<Revision, Problem> {
    let mut words = text.strip_prefix(MAGIC).unwrap_or_default().split_ascii_whitespace();
    let format = words.next().and_then(|word| word.parse().ok()).unwrap_or(0);
    if format > FORMAT {
        return Err(Problem::NewerFormat(format));
    }
    let revision = words
        .next()
        .and_then(|word| word.parse().ok())
        .filter(|revision| format > 0 && render(format, *revision) == text);
    revision.ok_or_else(|| Problem::Damaged("its stamp file is unreadable".into()))
}
