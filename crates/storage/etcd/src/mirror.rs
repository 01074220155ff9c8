//! Turns etcd's keys back into the store's records: all of them at start-up, and then one transaction at a time.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use coracle_store::{CollectionSnapshot, Mutation, Record, Snapshot, SummariseFn, Transition, Writer};

use crate::error::EtcdError;
use crate::keyspace::Keyspace;
use crate::layout::{ChunkId, Layout, ObjectValue, ParsedKey, decode_object, decode_revision};
use crate::proto::{Event, KeyValue};

/// What a server knows about etcd's contents, apart from the objects in its index.
#[derive(Default)]
pub(crate) struct Mirror {
    /// The revision of etcd, not of the store, that the index reflects.
    pub(crate) etcd_revision: i64,
    /// The leader key, if there is a leader.
    pub(crate) leader_key: Option<KeyValue>,
    /// The chunks whose object has not been read yet.
    pending_chunks: BTreeMap<ChunkId, Vec<u8>>,
}

impl Mirror {
    /// Returns the mirror of a server that has just won an election by creating `leader_key`.
    pub(crate) fn after_election(leader_key: KeyValue) -> Self {
        Self { etcd_revision: leader_key.create_revision, leader_key: Some(leader_key), ..Self::default() }
    }

    /// Reads the whole cluster.
    pub(crate) async fn load(keyspace: &Keyspace, summarise: &SummariseFn<'_>) -> Result<(Self, Snapshot), EtcdError> {
        let layout = &keyspace.layout;
        let (etcd_revision, kvs) = keyspace.read_all().await?;
        let find = |key| kvs.iter().find(|kv| kv.key == key);
        let revision = layout.check(find(layout.format_key()), find(layout.head_key()))?;
        let mut mirror = Self { etcd_revision, ..Self::default() };
        let mut collections = BTreeMap::<String, (Revision, Vec<Arc<Record>>)>::new();
        // In reverse key order, all chunks come before the objects that need them.
        for kv in kvs.into_iter().rev() {
            match layout.parse_key(&kv.key) {
                ParsedKey::Leader => mirror.leader_key = Some(kv),
                ParsedKey::Chunk(id) => drop(mirror.pending_chunks.insert(id, kv.value)),
                ParsedKey::Object { collection, key } => {
                    let record = mirror.decode_record(&collection, key, &kv, summarise)?;
                    let (changed_at, records) = collections.entry(collection).or_default();
                    *changed_at = record.revision.max(*changed_at);
                    records.push(record);
                }
                ParsedKey::LastDeletion { collection } => {
                    let (changed_at, _) = collections.entry(collection).or_default();
                    *changed_at = decode_revision(&kv)?.max(*changed_at);
                }
                ParsedKey::Format | ParsedKey::Head | ParsedKey::Other => {}
            }
            // Summarising a large cluster takes long, and must not starve the runtime's other tasks.
            tokio::task::coop::consume_budget().await;
        }
        let collections = collections
            .into_iter()
            .map(|(name, (changed_at, records))| CollectionSnapshot { name: name.into(), changed_at, records })
            .collect();
        Ok((mirror, Snapshot { revision, collections }))
    }

    /// Applies the events of one transaction to the index, either all of them or none. After an error the mirror is
    /// unusable, and must be loaded again.
    pub(crate) fn apply(
        &mut self,
        layout: &Layout,
        events: &[Event],
        writer: &mut Writer,
        summarise: &SummariseFn<'_>,
    ) -> Result<(), EtcdError> {
        let previous_head = writer.revision();
        let gap = || EtcdError::Damaged(format!("its log does not go on from revision {previous_head}"));
        let mut head = previous_head;
        let mut mutations = Vec::new();
        for Event { is_delete, kv } in events {
            match (layout.parse_key(&kv.key), *is_delete) {
                (ParsedKey::Leader, deleted) => self.leader_key = (!deleted).then(|| kv.clone()),
                (ParsedKey::Chunk(id), true) => drop(self.pending_chunks.remove(&id)),
                (ParsedKey::Chunk(id), false) => drop(self.pending_chunks.insert(id, kv.value.clone())),
                (ParsedKey::Object { collection, key }, deleted) => {
                    // A deletion has no value that could hold its revision, but revisions are consecutive.
                    let revision = Revision(previous_head.0 + mutations.len() as u64 + 1);
                    let before = writer.get(&collection, &key);
                    let record = if deleted {
                        before.as_ref().map(|before| before.with_revision(revision))
                    } else {
                        Some(self.decode_record(&collection, key, kv, summarise)?)
                    };
                    let record = record.filter(|record| record.revision == revision).ok_or_else(gap)?;
                    let transition = Transition { before, record, deleted };
                    mutations.push(Mutation { collection: collection.into(), transition });
                }
                (ParsedKey::Head, false) => head = decode_revision(kv)?,
                (ParsedKey::Head | ParsedKey::Format, _) => return Err(gap()),
                (ParsedKey::LastDeletion { .. } | ParsedKey::Other, _) => {}
            }
            self.etcd_revision = kv.mod_revision;
        }
        if head.0 != previous_head.0 + mutations.len() as u64 {
            return Err(gap());
        }
        writer.apply(mutations);
        Ok(())
    }

    /// Decodes an object, and takes its chunks out of the pending ones.
    fn decode_record(
        &mut self,
        collection: &str,
        key: ObjectKey,
        kv: &KeyValue,
        summarise: &SummariseFn<'_>,
    ) -> Result<Arc<Record>, EtcdError> {
        let ObjectValue { revision, chunk_count, mut body } = decode_object(kv)?;
        for number in 0..chunk_count {
            let missing = || EtcdError::Damaged(format!("a piece of {collection} {key} is missing"));
            body.extend(self.pending_chunks.remove(&ChunkId { revision, number }).ok_or_else(missing)?);
        }
        body.shrink_to_fit();
        Ok(Arc::new(Record { key, revision, summary: summarise(collection, &body), body: body.into() }))
    }
}
