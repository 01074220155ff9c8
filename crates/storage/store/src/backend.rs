//! Where commits are kept. A back end loads everything once, and then only commits batches.

mod sled;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use coracle_api::Revision;

pub(crate) use self::sled::Sled;
use crate::history::Transition;
use crate::{Record, Summary};

#[derive(Debug, thiserror::Error)]
#[error("the data folder {} {problem}", .dir.display())]
pub struct OpenError {
    pub dir: PathBuf,
    pub problem: Problem,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("is in use by another process")]
    InUse,
    #[error("has format {0}, which needs a newer Coracle")]
    NewerFormat(u32),
    #[error("is damaged: {0}")]
    Damaged(String),
    #[error("cannot be opened: {0}")]
    Io(#[from] io::Error),
}

/// Makes a record's summary from its collection's name and its body.
pub(crate) type Summarise<'a> = dyn Fn(&str, &[u8]) -> Summary + Sync + 'a;

pub(crate) trait Backend: Send {
    /// Keeps all of the batch or none of it. It is in revision order, and durable once this returns `Ok`.
    fn commit(&mut self, batch: &[Committed]) -> io::Result<()>;
}

pub(crate) struct Committed {
    pub(crate) collection: Arc<str>,
    pub(crate) transition: Transition,
}

/// All that a back end holds.
pub(crate) struct Snapshot {
    pub(crate) revision: Revision,
    pub(crate) collections: Vec<StoredCollection>,
}

impl Snapshot {
    /// To clients revision 0 means "any", so an empty store is at 1.
    pub(crate) const EMPTY: Self = Self { revision: Revision(1), collections: Vec::new() };
}

pub(crate) struct StoredCollection {
    pub(crate) name: Arc<str>,
    pub(crate) changed_at: Revision,
    pub(crate) records: Vec<Arc<Record>>,
}

/// Keeps nothing beyond the index.
pub(crate) struct Memory;

impl Backend for Memory {
    fn commit(&mut self, _: &[Committed]) -> io::Result<()> {
        Ok(())
    }
}
