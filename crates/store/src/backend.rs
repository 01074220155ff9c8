//! Where commits are kept. A back end loads everything once, and then only commits batches.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use coracle_api::Revision;

use crate::Record;
use crate::history::Transition;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("the data folder {} is in use by another process", .dir.display())]
    InUse { dir: PathBuf },
    #[error("the data folder {} has format {found}, which needs a newer Coracle", .dir.display())]
    NewerFormat { dir: PathBuf, found: u32 },
    #[error("the data folder {} is damaged: {problem}", .dir.display())]
    Damaged { dir: PathBuf, problem: String },
    #[error("cannot open the data folder {}: {cause}", .dir.display())]
    Io { dir: PathBuf, cause: io::Error },
}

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
