//! Splits a batch of mutations into transactions that are within etcd's limits.
//!
//! Each transaction leaves a valid store behind, with the first part of the batch applied. So a leader may die between
//! any two of them.

use std::collections::{BTreeMap, HashSet};

use coracle_api::{ObjectKey, Revision};
use coracle_store::Mutation;
use prost::Message;

use crate::layout::{CHUNK_BYTES, Layout, encode_revision};
use crate::proto::RequestOp;

/// etcd's default for `--max-txn-ops`.
const MAX_OPERATIONS: usize = 128;
/// One mutation may need an operation each for the object, the chunks of its previous version, its collection's last
/// deletion and the head.
const MAX_OPERATIONS_PER_MUTATION: usize = 4;
/// A name of this length, with a body of one chunk, stays well under etcd's default for `--max-request-bytes`.
pub(crate) const MAX_NAME_BYTES: usize = 64 << 10;

/// The writes of one etcd transaction.
pub(crate) struct Transaction {
    /// The operations, not including the one that sets the head.
    pub(crate) operations: Vec<RequestOp>,
    /// The store's revision after the transaction. It is `None` if the transaction only stores a chunk.
    pub(crate) head: Option<Revision>,
}

/// The transaction that is being filled.
#[derive(Default)]
struct TransactionBuilder<'a> {
    operations: Vec<RequestOp>,
    bytes: usize,
    /// The objects that it changes. etcd refuses a transaction that changes one key twice.
    objects: HashSet<(&'a str, &'a ObjectKey)>,
    last_deletions: BTreeMap<&'a str, Revision>,
    head: Option<Revision>,
}

impl TransactionBuilder<'_> {
    /// Returns the transaction, or `None` if it has no mutation, and leaves the builder empty.
    fn take(&mut self, layout: &Layout) -> Option<Transaction> {
        let Self { mut operations, last_deletions, head, .. } = std::mem::take(self);
        for (collection, revision) in last_deletions {
            operations.push(RequestOp::put(layout.last_deletion_key(collection), encode_revision(revision)));
        }
        head.is_some().then_some(Transaction { operations, head })
    }
}

/// Returns the transactions that store `batch`, in the order in which they must be run.
pub(crate) fn split(layout: &Layout, batch: &[Mutation]) -> Vec<Transaction> {
    let mut transactions = Vec::new();
    let mut builder = TransactionBuilder::default();
    for Mutation { collection, transition } in batch {
        let record = &transition.record;
        let (chunks, operation) = if transition.deleted {
            (Vec::new(), RequestOp::delete(layout.object_key(collection, &record.key)))
        } else {
            (layout.put_chunks(record), layout.put_object(collection, record))
        };
        let object = (&**collection, &record.key);
        let bytes = operation.encoded_len();
        if builder.objects.contains(&object)
            || builder.bytes + bytes > CHUNK_BYTES
            || builder.operations.len() + builder.last_deletions.len() + MAX_OPERATIONS_PER_MUTATION > MAX_OPERATIONS
        {
            transactions.extend(builder.take(layout));
        }
        transactions.extend(chunks.into_iter().map(|chunk| Transaction { operations: vec![chunk], head: None }));
        builder.operations.push(operation);
        if let Some(before) = transition.before.as_ref().filter(|before| before.body.len() > CHUNK_BYTES) {
            let old_chunks = layout.chunk_keys(before.revision.0..before.revision.0 + 1);
            builder.operations.push(RequestOp::delete_range(old_chunks));
        }
        if transition.deleted {
            builder.last_deletions.insert(collection, record.revision);
        }
        builder.objects.insert(object);
        builder.bytes += bytes;
        builder.head = Some(record.revision);
    }
    transactions.extend(builder.take(layout));
    transactions
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use coracle_store::{Record, Transition};

    use super::*;

    #[test]
    fn no_transaction_exceeds_the_limits_of_etcd() {
        let layout = Layout::new("/coracle");
        let mut random = fastrand::Rng::with_seed(8);
        let large_body = bytes::Bytes::from(vec![b'x'; 3 << 20]);
        let random_mutation = |revision| {
            let size = match random.u8(..) {
                0 => large_body.len(),
                1 => CHUNK_BYTES,
                2 => CHUNK_BYTES + 1,
                3..8 => 400 << 10,
                _ => 100,
            };
            let name = if random.u8(..) == 0 { "n".repeat(MAX_NAME_BYTES) } else { random.u16(..).to_string() };
            let key = ObjectKey::new("default", name);
            let body = large_body.slice(..size).into();
            let record = Arc::new(Record { key, revision: Revision(revision), body, summary: Default::default() });
            let transition = Transition { before: Some(record.clone()), record, deleted: random.bool() };
            Mutation { collection: format!("kind{}", random.u8(..)).into(), transition }
        };
        let mut transactions = split(&layout, &(2..3000).map(random_mutation).collect::<Vec<_>>());
        for Transaction { operations, head } in &mut transactions {
            // The leader adds this operation.
            operations.extend(head.map(|head| layout.put_head(head)));
            assert!(operations.len() <= MAX_OPERATIONS);
            assert!(operations.iter().map(Message::encoded_len).sum::<usize>() < 1400 << 10);
        }
        let nearly_full = MAX_OPERATIONS - MAX_OPERATIONS_PER_MUTATION;
        assert!(transactions.iter().any(|transaction| transaction.operations.len() > nearly_full));
        let heads: Vec<Revision> = transactions.iter().filter_map(|transaction| transaction.head).collect();
        assert!(heads.is_sorted() && heads.last() == Some(&Revision(2999)));
    }
}
