//! Reading etcd's keys back into records: all at once, and then a transaction at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use parking_lot::RwLock;

use super::layout::{Layout, Place, Stored, revision_in, stored_in};
use super::wire::{Entry, Event, Get};
use super::{Etcd, EtcdError};
use crate::Record;
use crate::backend::{Committed, Snapshot, StoredCollection, Summarise};
use crate::history::Transition;
use crate::index::Index;

/// etcd limits a page by its keys, so the limit is doubled while pages stay under `PAGE_BYTES`.
const PAGE_KEYS: std::ops::RangeInclusive<i64> = 16..=1024;
const PAGE_BYTES: usize = 4 << 20;

/// What a server knows of etcd, beside the objects in its index.
#[derive(Default)]
pub(super) struct Mirror {
    /// The revision of etcd's own that the index reflects.
    pub(super) position: i64,
    /// The writer's key.
    pub(super) holder: Option<Entry>,
    /// Those whose object has not come yet.
    pieces: BTreeMap<(Revision, u64), Vec<u8>>,
}

fn out_of_step(revision: Revision) -> EtcdError {
    EtcdError::Damaged(format!("its log does not go on from revision {revision}"))
}

async fn entries(etcd: &Etcd) -> Result<(i64, Vec<Entry>), EtcdError> {
    let keys = etcd.layout.everything();
    let (mut page, mut all) = (Get { key: keys.start, end: keys.end, limit: *PAGE_KEYS.start(), revision: 0 }, vec![]);
    loop {
        let got = etcd.client.page(page.clone()).await?;
        if page.revision == 0 {
            page.revision = got.header.revision;
        }
        let is_light = got.entries.iter().map(|entry| entry.value.len()).sum::<usize>() < PAGE_BYTES;
        page.limit = if is_light { (page.limit * 2).min(*PAGE_KEYS.end()) } else { *PAGE_KEYS.start() };
        all.extend(got.entries);
        match all.last().filter(|_| got.more) {
            Some(last) => page.key = [&last.key[..], &[0]].concat(),
            None => return Ok((page.revision, all)),
        }
    }
}

impl Mirror {
    /// For a server that has just become the writer, at etcd's revision `position`.
    pub(super) fn held_by(holder: Entry) -> Self {
        Self { position: holder.created, holder: Some(holder), ..Self::default() }
    }

    pub(super) async fn load(etcd: &Etcd, summarise: &Summarise<'_>) -> Result<(Self, Snapshot), EtcdError> {
        let (position, entries) = entries(etcd).await?;
        let find = |key| entries.iter().find(|entry| entry.key == key);
        let revision = etcd.layout.check(find(etcd.layout.format()), find(etcd.layout.head()))?;
        let mut mirror = Self { position, ..Self::default() };
        let mut collections = BTreeMap::<String, (Revision, Vec<Arc<Record>>)>::new();
        // Backwards, so that pieces come before their objects.
        for entry in entries.into_iter().rev() {
            match etcd.layout.place(&entry.key) {
                Place::Writer => mirror.holder = Some(entry),
                Place::Piece(revision, number) => drop(mirror.pieces.insert((revision, number), entry.value)),
                Place::Object(collection, key) => {
                    let record = mirror.record(&collection, key, &entry, summarise)?;
                    let (changed_at, records) = collections.entry(collection).or_default();
                    *changed_at = record.revision.max(*changed_at);
                    records.push(record);
                }
                Place::LastDeletion(collection) => {
                    let (changed_at, _) = collections.entry(collection).or_default();
                    *changed_at = revision_in(&entry)?.max(*changed_at);
                }
                Place::Format | Place::Head | Place::Other => {}
            }
            tokio::task::coop::consume_budget().await;
        }
        let stored =
            |(name, (changed_at, records)): (String, _)| StoredCollection { name: name.into(), changed_at, records };
        Ok((mirror, Snapshot { revision, collections: collections.into_iter().map(stored).collect() }))
    }

    fn record(
        &mut self,
        collection: &str,
        key: ObjectKey,
        entry: &Entry,
        summarise: &Summarise<'_>,
    ) -> Result<Arc<Record>, EtcdError> {
        let Stored { revision, pieces, mut body } = stored_in(entry)?;
        for number in 0..pieces {
            let lacking = || EtcdError::Damaged(format!("a piece of {collection} {key} is missing"));
            body.extend(self.pieces.remove(&(revision, number)).ok_or_else(lacking)?);
        }
        body.shrink_to_fit();
        Ok(Arc::new(Record { key, revision, summary: summarise(collection, &body), body: body.into() }))
    }

    /// Publishes one transaction, or none of it. After an error the mirror must be loaded again.
    pub(super) fn apply(
        &mut self,
        layout: &Layout,
        events: &[Event],
        index: &RwLock<Index>,
        summarise: &Summarise<'_>,
    ) -> Result<(), EtcdError> {
        let before = index.read().revision;
        let (mut batch, mut head) = (Vec::new(), before);
        for Event { deleted, entry } in events {
            // A deletion has no value to carry its revision, but each change has the next.
            let revision = Revision(before.0 + batch.len() as u64 + 1);
            match (layout.place(&entry.key), *deleted) {
                (Place::Writer, deleted) => self.holder = (!deleted).then(|| entry.clone()),
                (Place::Piece(of, number), true) => drop(self.pieces.remove(&(of, number))),
                (Place::Piece(of, number), false) => drop(self.pieces.insert((of, number), entry.value.clone())),
                (Place::Object(collection, key), deleted) => {
                    let old = index.read().get(&collection, &key);
                    let record = match deleted {
                        true => old.as_ref().map(|old| old.at(revision)),
                        false => Some(self.record(&collection, key, entry, summarise)?),
                    };
                    let record =
                        record.filter(|record| record.revision == revision).ok_or_else(|| out_of_step(before))?;
                    let transition = Transition { before: old, record, deleted };
                    batch.push(Committed { collection: collection.into(), transition });
                }
                (Place::Head, false) => head = revision_in(entry)?,
                (Place::Head | Place::Format, _) => return Err(out_of_step(before)),
                (Place::LastDeletion(_) | Place::Other, _) => {}
            }
            self.position = entry.modified;
        }
        if head.0 != before.0 + batch.len() as u64 {
            return Err(out_of_step(before));
        }
        index.write().publish(batch);
        Ok(())
    }
}
