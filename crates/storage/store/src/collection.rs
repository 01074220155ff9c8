//! The objects of one resource, such as `pods`, with their history and their watchers. Lists are answered here.

mod records;

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};

use self::records::{Entry, KeyRange, Records, SortKey};
use crate::backend::CollectionSnapshot;
use crate::body::Compressor;
use crate::error::ReadError;
use crate::filter::Filter;
use crate::history::{History, Transition};
use crate::record::Record;
use crate::watcher_set::WatcherSet;

/// The part of a list that a request asks for. The default is the whole list at the newest revision.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The revision to list at, or `None` for the newest.
    pub at: Option<Revision>,
    /// The last key of the previous page, or `None` for the first page.
    pub after: Option<ObjectKey>,
    /// The most records to return, or `None` for all.
    pub limit: Option<usize>,
}

/// One page of a list.
#[derive(Clone, Debug)]
pub struct Listing {
    /// The revision that the page was read at.
    pub revision: Revision,
    /// The records, ordered by `namespace/name`.
    pub items: Vec<Arc<Record>>,
    /// Whether a matching record follows this page.
    pub more: bool,
    /// How many records follow this page. It is `None` on the last page, and if the filter has a selector.
    pub remaining: Option<usize>,
}

/// What a reader needs in order to bring its own view of a collection up to date.
pub struct Changes {
    /// The revision of the collection's last change.
    pub changed_at: Revision,
    /// Whether the reader must start afresh, because the history does not reach back to its view. The transitions then
    /// create every current object.
    pub is_reset: bool,
    /// Oldest first.
    pub transitions: Vec<Transition>,
}

/// Everything that the store holds for one resource.
#[derive(Default)]
pub(crate) struct Collection {
    pub(crate) records: Records,
    pub(crate) history: History,
    pub(crate) watchers: WatcherSet,
    /// Compresses the current versions that are older than the history.
    compressor: Compressor,
}

impl Collection {
    /// Returns a collection without history. If its objects would not fit in a history, they are compressed.
    pub(crate) fn load(stored: CollectionSnapshot, max_history_bytes: usize) -> Self {
        let mut collection = Self { history: History::starting_at(stored.changed_at), ..Self::default() };
        let is_large = stored.records.iter().map(|record| record.estimated_bytes()).sum::<usize>() > max_history_bytes;
        for record in stored.records {
            let compressed = is_large.then(|| record.compressed(&mut collection.compressor)).flatten();
            collection.records.replace(None, Some(&compressed.unwrap_or(record)));
        }
        collection
    }

    /// Applies a committed change to the records, sends it to the watchers and adds it to the history.
    pub(crate) fn apply(&mut self, transition: Transition, max_history_bytes: usize) {
        self.records.replace(transition.before.as_deref(), transition.after());
        self.watchers.notify(&transition);
        self.history.push(transition);
        while let Some(dropped) = self.history.pop_excess(max_history_bytes) {
            self.compress_if_current(&dropped.record);
        }
    }

    /// Compresses a version that has outlasted the history. A collection that fits in its history never gets here, so
    /// reading it costs no more than a copy.
    fn compress_if_current(&mut self, record: &Record) {
        if self.records.get(&record.key).is_some_and(|current| current.revision == record.revision)
            && let Some(compressed) = record.compressed(&mut self.compressor)
        {
            self.records.replace(Some(record), Some(&compressed));
        }
    }

    /// Returns what has changed since the collection's change at `seen`.
    pub(crate) fn changes(&self, seen: Option<Revision>) -> Changes {
        let changed_at = self.history.last_revision();
        let recent = seen.filter(|seen| *seen <= changed_at).and_then(|seen| self.history.since(seen).ok());
        let is_reset = recent.is_none();
        let creation = |record| Transition { before: None, record, deleted: false };
        let transitions = match recent {
            Some(recent) => recent.cloned().collect(),
            None => self.records.all(None).into_iter().map(creation).collect(),
        };
        Changes { changed_at, is_reset, transitions }
    }

    /// Lists at `revision`, by undoing the changes that came after it.
    pub(crate) fn list(&self, filter: &Filter, page: &Page, revision: Revision) -> Result<Listing, ReadError> {
        let range = KeyRange::new(filter.required_namespace(), page.after.as_ref());
        let mut past_versions = BTreeMap::new();
        for transition in self.history.since(revision)? {
            let key = SortKey::of(&transition.record.key);
            if range.contains(&key) {
                past_versions.entry(key).or_insert(transition.before.as_ref());
            }
        }
        let candidates = overlay(self.records.candidates(filter, &range), &past_versions);
        Ok(paginate(candidates, filter, page.limit, revision))
    }

    /// Lists all current records that match. `revision` must be the store's current revision.
    pub(crate) fn list_current(&self, filter: &Filter, revision: Revision) -> Listing {
        let range = KeyRange::new(filter.required_namespace(), None);
        paginate(self.records.candidates(filter, &range).map(|(_, record)| record), filter, None, revision)
    }
}

/// Merges the current records with past versions, in key order. Where both have a key, the past version wins, and
/// a past version of `None` means that the object did not exist yet.
fn overlay<'a>(
    current: impl Iterator<Item = Entry<'a>>,
    past: &'a BTreeMap<SortKey, Option<&'a Arc<Record>>>,
) -> impl Iterator<Item = &'a Arc<Record>> {
    let mut current = current.peekable();
    let mut past = past.iter().peekable();
    iter::from_fn(move || match past.next_if(|(past_key, _)| current.peek().is_none_or(|(key, _)| past_key <= key)) {
        Some((past_key, record)) => {
            current.next_if(|(key, _)| *key == past_key);
            Some(*record)
        }
        None => current.next().map(|(_, record)| Some(record)),
    })
    .flatten()
}

/// Takes one page of the matching candidates, which must all be in the filter's namespace already.
fn paginate<'a>(
    candidates: impl Iterator<Item = &'a Arc<Record>>,
    filter: &Filter,
    limit: Option<usize>,
    revision: Revision,
) -> Listing {
    let has_selector = filter.has_selector();
    let mut matching = candidates.filter(|record| !has_selector || filter.matches(record));
    let items = matching.by_ref().take(limit.unwrap_or(usize::MAX)).cloned().collect();
    let more = matching.next().is_some();
    let remaining = (more && !has_selector).then(|| 1 + matching.count());
    Listing { revision, items, more, remaining }
}
