//! Loads a whole store at start-up. One thread replays the WAL and scans sled's tree, while worker threads decompress
//! and summarise the objects that it finds.

use std::collections::HashMap;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{mem, thread};

use coracle_api::Revision;
use coracle_store::{CollectionSnapshot, Record, Snapshot, SummariseFn};
use parking_lot::Mutex;

use crate::database::Database;
use crate::error::OpenErrorKind;
use crate::layout::HEAD_TAG;
use crate::scan::{DecodedObject, EncodedObject, Scan};
use crate::tree_state::TreeState;
use crate::wal;

/// If the scanner sends no batch for this long, sled is taken to be stuck on a damaged tree.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);
const ENTRIES_PER_BATCH: usize = 128;
const MAX_QUEUED_BATCHES: usize = 16;
/// One scanner cannot keep more workers busy than this.
const MAX_WORKERS: usize = 8;

/// The receiver that the workers share. It becomes `None` once the scan has ended or stalled.
type SharedReceiver = Mutex<Option<Receiver<Vec<EncodedObject>>>>;

/// The objects that one worker has decoded.
#[derive(Default)]
struct WorkerOutput {
    records_by_collection: HashMap<String, Vec<Arc<Record>>>,
    /// The wrapping sum of the objects' checksums.
    checksum: u64,
    timed_out: bool,
}

/// Replays the WAL into the database, without syncing, and reads every object. Fails if the contents are damaged or
/// end before the revision `acknowledged`.
pub(crate) fn load(
    database: Database,
    wal_path: PathBuf,
    acknowledged: Revision,
    summarise: &SummariseFn<'_>,
) -> Result<(Database, TreeState, Snapshot), OpenErrorKind> {
    let (sender, receiver) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
    // sled retries for ever if its tree points to a page that damage has removed. So the scanner is not a scoped
    // thread, and is abandoned if it stalls.
    let scanner = thread::Builder::new().name("store-loader".into()).spawn(move || {
        replay_wal(&database.tree, &wal_path)?;
        scan_tree(&database.tree, &sender).map(|scan| (database, scan))
    })?;
    let receiver = Mutex::new(Some(receiver));
    let worker_count = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_WORKERS);
    let outputs: Vec<WorkerOutput> = thread::scope(|scope| {
        let others: Vec<_> = (1..worker_count).map(|_| scope.spawn(|| decode_batches(&receiver, summarise))).collect();
        let own = decode_batches(&receiver, summarise);
        let others = others.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        others.chain([own]).collect()
    });
    let scanned = if outputs.iter().any(|output| output.timed_out) { None } else { scanner.join().ok() };
    let (database, scan) =
        scanned.ok_or_else(|| OpenErrorKind::Damaged("sled cannot get to the end of its tree".into()))??;
    let objects_checksum = outputs.iter().map(|output| output.checksum).fold(0, u64::wrapping_add);
    let tree_state = scan.verify(objects_checksum, acknowledged)?;
    let snapshot = build_snapshot(&tree_state, outputs);
    Ok((database, tree_state, snapshot))
}

fn replay_wal(tree: &sled::Db, wal_path: &Path) -> sled::Result<()> {
    let mut memtable = wal::read_commits_after(wal_path, &tree.get([HEAD_TAG])?.unwrap_or_default())?;
    memtable.take_batch().map_or(Ok(()), |batch| tree.apply_batch(batch))
}

fn scan_tree(tree: &sled::Db, sender: &SyncSender<Vec<EncodedObject>>) -> sled::Result<Scan> {
    let mut scan = Scan::new();
    let mut batch = Vec::new();
    for (count, entry) in (1_usize..).zip(tree.iter()) {
        let (key, value) = entry?;
        batch.extend(scan.add(&key, &value));
        // These lookups only make sled evict pages. Each of its cache's 256 shards evicts at every 64th access, and
        // iterating accesses each page just once. Without them, 16,384 pages would stay in memory whatever the
        // cache's size.
        if count.is_multiple_of(2) {
            tree.contains_key(key)?;
        }
        if count.is_multiple_of(ENTRIES_PER_BATCH) && sender.send(mem::take(&mut batch)).is_err() {
            break;
        }
    }
    batch.extend(scan.finish());
    let _ = sender.send(batch);
    Ok(scan)
}

/// Runs one worker, until the scan has ended or stalled.
fn decode_batches(receiver: &SharedReceiver, summarise: &SummariseFn<'_>) -> WorkerOutput {
    let mut output = WorkerOutput::default();
    loop {
        let mut receiver = receiver.lock();
        let Some(received) = receiver.as_ref().map(|receiver| receiver.recv_timeout(STALL_TIMEOUT)) else {
            return output;
        };
        let Ok(batch) = received else {
            *receiver = None;
            return WorkerOutput { timed_out: matches!(received, Err(RecvTimeoutError::Timeout)), ..output };
        };
        drop(receiver);
        for object in batch.into_iter().filter_map(EncodedObject::decode) {
            let DecodedObject { collection, key, revision, body, checksum } = object;
            let summary = summarise(&collection, &body);
            let record = Arc::new(Record { key, revision, body: body.into(), summary });
            output.records_by_collection.entry(collection).or_default().push(record);
            output.checksum = output.checksum.wrapping_add(checksum);
        }
    }
}

fn build_snapshot(tree_state: &TreeState, outputs: Vec<WorkerOutput>) -> Snapshot {
    // A collection whose objects have all been deleted is included too, for the revision of its last change.
    let mut records_by_collection: HashMap<String, Vec<Arc<Record>>> =
        tree_state.last_deletions.keys().map(|name| (name.to_string(), Vec::new())).collect();
    for (name, records) in outputs.into_iter().flat_map(|output| output.records_by_collection) {
        records_by_collection.entry(name).or_default().extend(records);
    }
    let collections = records_by_collection.into_iter().map(|(name, records)| {
        let deleted_at = tree_state.last_deletions.get(name.as_str()).copied().unwrap_or_default();
        let changed_at = records.iter().map(|record| record.revision).fold(deleted_at, Revision::max);
        CollectionSnapshot { name: name.into(), changed_at, records }
    });
    Snapshot { revision: tree_state.revision, collections: collections.collect() }
}
