//! Taking all that a store holds out of it, and putting that into an empty back end.

use std::path::Path;
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};

use crate::backend::{Backend, Committed, Sled};
use crate::history::Transition;
use crate::index::EVERY_COLLECTION;
use crate::{OpenError, Record, Store, Summary};

const BATCH_OBJECTS: usize = 256;

/// Every object, with the name of its collection, in the order of their revisions.
pub struct Contents {
    pub revision: Revision,
    pub objects: Vec<(Arc<str>, Arc<Record>)>,
}

impl Store {
    pub fn contents(&self) -> Contents {
        let index = self.index.read();
        let (revision, mut objects) = (index.revision, index.objects());
        drop(index);
        objects.sort_unstable_by_key(|(_, record)| record.revision);
        Contents { revision, objects }
    }
}

impl Contents {
    /// Makes a store in `dir`, which holds none. Its history begins at `self.revision`, which is past every object's.
    pub fn write_to_folder(self, dir: &Path) -> Result<(), OpenError> {
        let (mut backend, _) = Sled::open(dir, &|_, _| Summary::default())?;
        let changes: Vec<Committed> = self.into_changes().collect();
        let written = changes.chunks(BATCH_OBJECTS).try_for_each(|batch| backend.commit(batch));
        written.map_err(|cause| OpenError { dir: dir.into(), problem: cause.into() })
    }

    /// The commits that make these contents out of nothing.
    pub(crate) fn into_changes(self) -> impl Iterator<Item = Committed> {
        let change = |collection, record, deleted| Committed {
            collection,
            transition: Transition { before: None, record, deleted },
        };
        let (key, revision) = (ObjectKey::cluster(""), self.revision);
        let nothing = Arc::new(Record { key, revision, body: Default::default(), summary: Summary::default() });
        let objects = self.objects.into_iter().map(move |(collection, record)| change(collection, record, false));
        objects.chain([change(EVERY_COLLECTION.into(), nothing, true)])
    }
}
