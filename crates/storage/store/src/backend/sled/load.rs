//! Reading a whole store at start-up: one thread walks sled's tree, while all cores unpack and summarise what it finds.

use std::collections::HashMap;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::Duration;
use std::{mem, thread};

use coracle_api::Revision;
use parking_lot::Mutex;

use super::Database;
use super::journal::Arrears;
use super::layout::{HEAD, Joined, Ledger, Object, Scan};
use crate::backend::{Snapshot, StoredCollection, Summarise};
use crate::{Problem, Record};

/// How long sled may take over one parcel.
const STALL: Duration = Duration::from_secs(10);
const PARCEL_ENTRIES: usize = 128;
const PARCELS_AHEAD: usize = 16;
/// One walker keeps no more than these busy.
const MOST_THREADS: usize = 8;

/// `None` once the walk has ended or stalled.
type Parcels = Mutex<Option<Receiver<Vec<Joined>>>>;

/// What one thread has made of its parcels.
#[derive(Default)]
struct Share {
    records: HashMap<String, Vec<Arc<Record>>>,
    checksum: u64,
    met_stall: bool,
}

pub(super) fn everything(
    database: Database,
    journal: PathBuf,
    acknowledged: Revision,
    summarise: &Summarise<'_>,
) -> Result<(Database, Ledger, Snapshot), Problem> {
    let (sender, parcels) = mpsc::sync_channel(PARCELS_AHEAD);
    // sled retries for ever when its tree points to a page that damage has removed, so this thread can be left behind.
    let walker = thread::Builder::new().name("store-loader".into());
    let walker = walker.spawn(move || {
        replay(&database.tree, &journal)?;
        walk(&database.tree, &sender).map(|scan| (database, scan))
    })?;
    let parcels = Mutex::new(Some(parcels));
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
    let shares: Vec<Share> = thread::scope(|scope| {
        let others: Vec<_> = (1..threads).map(|_| scope.spawn(|| work(&parcels, summarise))).collect();
        let own = work(&parcels, summarise);
        let others = others.into_iter().map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        others.chain([own]).collect()
    });
    let walked = if shares.iter().any(|share| share.met_stall) { None } else { walker.join().ok() };
    let (database, scan) =
        walked.ok_or_else(|| Problem::Damaged("sled cannot get to the end of its tree".into()))??;
    let ledger = scan.verify(shares.iter().fold(0, |sum, share| sum.wrapping_add(share.checksum)), acknowledged)?;
    let snapshot = snapshot(&ledger, shares);
    Ok((database, ledger, snapshot))
}

fn replay(tree: &sled::Db, journal: &Path) -> sled::Result<()> {
    let mut arrears = Arrears::read(journal, &tree.get([HEAD])?.unwrap_or_default())?;
    arrears.take().map_or(Ok(()), |batch| tree.apply_batch(batch))
}

fn walk(tree: &sled::Db, parcels: &SyncSender<Vec<Joined>>) -> sled::Result<Scan> {
    let (mut scan, mut parcel) = (Scan::new(), Vec::new());
    for (count, entry) in (1_usize..).zip(tree.iter()) {
        let (key, value) = entry?;
        parcel.extend(scan.add(&key, &value));
        // Each of the 256 shards of sled's cache evicts only at every 64th access, and iterating makes one access for
        // each page. Without these, 16,384 pages would stay in memory whatever the cache's size.
        if count.is_multiple_of(2) {
            tree.contains_key(key)?;
        }
        if count.is_multiple_of(PARCEL_ENTRIES) && parcels.send(mem::take(&mut parcel)).is_err() {
            break;
        }
    }
    parcel.extend(scan.finish());
    let _ = parcels.send(parcel);
    Ok(scan)
}

fn work(parcels: &Parcels, summarise: &Summarise<'_>) -> Share {
    let mut share = Share::default();
    loop {
        let mut parcels = parcels.lock();
        let Some(next) = parcels.as_ref().map(|parcels| parcels.recv_timeout(STALL)) else { return share };
        let Ok(parcel) = next else {
            *parcels = None;
            return Share { met_stall: matches!(next, Err(RecvTimeoutError::Timeout)), ..share };
        };
        drop(parcels);
        for Object { collection, key, revision, body, checksum } in parcel.into_iter().filter_map(Joined::open) {
            let summary = summarise(&collection, &body);
            share.records.entry(collection).or_default().push(Arc::new(Record { key, revision, body, summary }));
            share.checksum = share.checksum.wrapping_add(checksum);
        }
    }
}

fn snapshot(ledger: &Ledger, shares: Vec<Share>) -> Snapshot {
    let mut records: HashMap<String, Vec<Arc<Record>>> =
        ledger.last_deletions.keys().map(|name| (name.to_string(), Vec::new())).collect();
    for (name, some) in shares.into_iter().flat_map(|share| share.records) {
        records.entry(name).or_default().extend(some);
    }
    let collections = records.into_iter().map(|(name, records)| {
        let deleted_at = ledger.last_deletions.get(name.as_str()).copied().unwrap_or_default();
        let changed_at = records.iter().map(|record| record.revision).fold(deleted_at, Revision::max);
        StoredCollection { name: name.into(), changed_at, records }
    });
    Snapshot { revision: ledger.revision, collections: collections.collect() }
}
