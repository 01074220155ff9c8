//! The objects of one resource, in order, now and in the recent past.

mod records;

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};

use self::records::{Entry, Position, Records, Span};
use crate::history::{History, Transition};
use crate::watchers::Watchers;
use crate::{Filter, Record};

/// Which part of a list is wanted.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The newest revision if absent.
    pub at: Option<Revision>,
    /// The last key of the page before.
    pub after: Option<ObjectKey>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug)]
pub struct Listing {
    pub revision: Revision,
    /// Ordered by `namespace/name`.
    pub items: Vec<Arc<Record>>,
    /// Whether a matching record follows this page.
    pub more: bool,
    /// How many follow, if some do and there is no selector.
    pub remaining: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    /// `oldest` is the earliest revision that can still be listed or watched from.
    #[error("too old resource version: the oldest available is {oldest}")]
    Expired { oldest: Revision },
    #[error("too large resource version: the current one is {current}")]
    Future { current: Revision },
}

#[derive(Default)]
pub(crate) struct Collection {
    pub(crate) records: Records,
    pub(crate) history: History,
    pub(crate) watchers: Watchers,
}

impl Collection {
    pub(crate) fn apply(&mut self, transition: Transition, history_bytes: usize) {
        self.records.replace(transition.before.as_deref(), transition.after());
        self.watchers.notify(&transition);
        self.history.push(transition, history_bytes);
    }

    /// Lists at `revision`, by undoing the changes that came after it.
    pub(crate) fn list(&self, filter: &Filter, page: &Page, revision: Revision) -> Result<Listing, ReadError> {
        let span = Span::new(filter.pinned_namespace(), page.after.as_ref());
        let mut undone = BTreeMap::new();
        for transition in self.history.since(revision)? {
            let position = Position::of(&transition.record.key);
            if span.contains(&position) {
                undone.entry(position).or_insert(transition.before.as_ref());
            }
        }
        let candidates = overlay(self.records.candidates(filter, &span), &undone);
        Ok(paginate(candidates, filter, page.limit, revision))
    }

    pub(crate) fn list_now(&self, filter: &Filter, revision: Revision) -> Listing {
        let span = Span::new(filter.pinned_namespace(), None);
        paginate(self.records.candidates(filter, &span).map(|(_, record)| record), filter, None, revision)
    }
}

/// Merges two ordered sequences. Where both hold a position, `past` decides.
fn overlay<'a>(
    present: impl Iterator<Item = Entry<'a>>,
    past: &'a BTreeMap<Position, Option<&'a Arc<Record>>>,
) -> impl Iterator<Item = &'a Arc<Record>> {
    let (mut present, mut past) = (present.peekable(), past.iter().peekable());
    iter::from_fn(move || match past.next_if(|(then, _)| present.peek().is_none_or(|(now, _)| then <= now)) {
        Some((then, record)) => {
            present.next_if(|(now, _)| *now == then);
            Some(*record)
        }
        None => present.next().map(|(_, record)| Some(record)),
    })
    .flatten()
}

/// The candidates are already within the filter's namespace.
fn paginate<'a>(
    candidates: impl Iterator<Item = &'a Arc<Record>>,
    filter: &Filter,
    limit: Option<usize>,
    revision: Revision,
) -> Listing {
    let selects = filter.has_selector();
    let mut matching = candidates.filter(|record| !selects || filter.matches(record));
    let items = matching.by_ref().take(limit.unwrap_or(usize::MAX)).cloned().collect();
    let more = matching.next().is_some();
    let remaining = (more && !selects).then(|| 1 + matching.count());
    Listing { revision, items, more, remaining }
}
