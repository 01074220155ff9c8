//! Cuts a batch into transactions that etcd accepts. Each leaves a whole state behind: a prefix of the batch.

use std::collections::{BTreeMap, HashSet};

use coracle_api::{ObjectKey, Revision};
use prost::Message;

use super::layout::{Layout, PIECE_BYTES, number};
use super::wire::Operation;
use crate::backend::Committed;

/// etcd's default for `--max-txn-ops`.
const MAX_OPERATIONS: usize = 128;
/// The object, the pieces of its last version, its collection's last deletion, and the head.
const OPERATIONS_PER_CHANGE: usize = 4;
/// With a body of one piece, this stays well under etcd's default for `--max-request-bytes`.
pub(super) const MAX_NAME_BYTES: usize = 64 << 10;

pub(super) struct Step {
    pub(super) operations: Vec<Operation>,
    /// The head after it, if it moves the head. Its last operation does that.
    pub(super) head: Option<Revision>,
}

#[derive(Default)]
struct Open<'a> {
    operations: Vec<Operation>,
    bytes: usize,
    /// etcd refuses a transaction that changes a key twice.
    touched: HashSet<(&'a str, &'a ObjectKey)>,
    deletions: BTreeMap<&'a str, Revision>,
    head: Option<Revision>,
}

impl Open<'_> {
    fn close(&mut self, layout: &Layout) -> Option<Step> {
        let Self { mut operations, deletions, head, .. } = std::mem::take(self);
        let note = |(collection, revision)| Operation::put(layout.last_deletion(collection), number(revision));
        operations.extend(deletions.into_iter().map(note));
        operations.push(Operation::put(layout.head(), number(head?)));
        Some(Step { operations, head })
    }
}

pub(super) fn steps(layout: &Layout, batch: &[Committed]) -> Vec<Step> {
    let (mut steps, mut open) = (Vec::new(), Open::default());
    for Committed { collection, transition } in batch {
        let record = &transition.record;
        let (pieces, operation) = match transition.deleted {
            true => (Vec::new(), Operation::delete(layout.object(collection, &record.key))),
            false => (layout.put_pieces(record), layout.put_object(collection, record)),
        };
        let (place, bytes) = ((&**collection, &record.key), operation.encoded_len());
        if open.touched.contains(&place)
            || open.bytes + bytes > PIECE_BYTES
            || open.operations.len() + open.deletions.len() + OPERATIONS_PER_CHANGE > MAX_OPERATIONS
        {
            steps.extend(open.close(layout));
        }
        steps.extend(pieces.into_iter().map(|piece| Step { operations: vec![piece], head: None }));
        open.operations.push(operation);
        if let Some(before) = transition.before.as_ref().filter(|before| before.body.len() > PIECE_BYTES) {
            open.operations.push(Operation::delete_all(layout.pieces(before.revision.0..before.revision.0 + 1)));
        }
        if transition.deleted {
            open.deletions.insert(collection, record.revision);
        }
        open.touched.insert(place);
        (open.bytes, open.head) = (open.bytes + bytes, Some(record.revision));
    }
    steps.extend(open.close(layout));
    steps
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::Record;
    use crate::history::Transition;

    #[test]
    fn no_batch_makes_a_transaction_past_etcds_limits() {
        let (layout, mut random) = (Layout::new("/coracle"), fastrand::Rng::with_seed(8));
        let large = bytes::Bytes::from(vec![b'x'; 3 << 20]);
        let mut change = |revision| {
            let size = match random.u8(..) {
                0 => large.len(),
                1 => PIECE_BYTES,
                2 => PIECE_BYTES + 1,
                3..8 => 400 << 10,
                _ => 100,
            };
            let name = if random.u8(..) == 0 { "n".repeat(MAX_NAME_BYTES) } else { random.u16(..).to_string() };
            let (key, body) = (ObjectKey::new("default", name), large.slice(..size));
            let record = Arc::new(Record { key, revision: Revision(revision), body, summary: Default::default() });
            let transition = Transition { before: Some(record.clone()), record, deleted: random.bool() };
            Committed { collection: format!("kind{}", random.u8(..)).into(), transition }
        };
        let steps = steps(&layout, &(2..3000).map(&mut change).collect::<Vec<_>>());
        assert!(steps.iter().any(|step| step.operations.len() > MAX_OPERATIONS - OPERATIONS_PER_CHANGE));
        for Step { operations, .. } in &steps {
            assert!(operations.len() <= MAX_OPERATIONS);
            assert!(operations.iter().map(Message::encoded_len).sum::<usize>() < 1400 << 10);
        }
        let heads: Vec<Revision> = steps.iter().filter_map(|step| step.head).collect();
        assert!(heads.is_sorted() && heads.last() == Some(&Revision(2999)));
    }
}
