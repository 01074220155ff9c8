//! Reading a whole store at start-up.

use std::collections::HashMap;
use std::num::NonZero;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use coracle_api::Revision;

use super::Database;
use super::layout::{Ledger, Object, Scan};
use crate::backend::{Snapshot, StoredCollection, Summarise};
use crate::{Problem, Record};

/// How long sled may go without producing an entry.
const STALL: Duration = Duration::from_secs(10);
/// The fewest objects that are worth a thread.
const SHARE: usize = 2048;

/// sled retries for ever when its tree points to a page that damage has removed, so the scan runs on a thread that
/// can be left behind.
pub(super) fn scan(database: Database) -> Result<(Database, Scan), Problem> {
    let (done, outcome) = mpsc::channel();
    let progress = Arc::new(AtomicUsize::new(0));
    let counter = progress.clone();
    thread::Builder::new().name("store-loader".into()).spawn(move || {
        let mut scan = Scan::new();
        let scanned = database.tree.iter().try_for_each(|entry| {
            counter.fetch_add(1, Ordering::Relaxed);
            entry.map(|(key, value)| scan.add(&key, &value))
        });
        let _ = done.send(scanned.map(|()| (database, scan)));
    })?;
    loop {
        match outcome.recv_timeout(STALL) {
            Ok(scanned) => return Ok(scanned?),
            Err(RecvTimeoutError::Timeout) if progress.swap(0, Ordering::Relaxed) > 0 => {}
            Err(_) => return Err(Problem::Damaged("sled cannot get to the end of its tree".into())),
        }
    }
}

/// The objects are in revision order.
pub(super) fn snapshot(ledger: &Ledger, objects: Vec<Object>, summarise: &Summarise<'_>) -> Snapshot {
    let summaries = on_all_cores(&objects, &|object| summarise(&object.collection, &object.body));
    let mut records: HashMap<String, Vec<Arc<Record>>> =
        ledger.last_deletions.keys().map(|name| (name.to_string(), Vec::new())).collect();
    for (Object { collection, key, revision, body }, summary) in objects.into_iter().zip(summaries) {
        records.entry(collection).or_default().push(Arc::new(Record { key, revision, body, summary }));
    }
    let collections = records.into_iter().map(|(name, records)| {
        let deleted_at = ledger.last_deletions.get(name.as_str()).copied().unwrap_or_default();
        let written_at = records.last().map_or(Revision(0), |newest| newest.revision);
        StoredCollection { name: name.into(), changed_at: deleted_at.max(written_at), records }
    });
    Snapshot { revision: ledger.revision, collections: collections.collect() }
}

fn on_all_cores<T: Send>(objects: &[Object], work: &(dyn Fn(&Object) -> T + Sync)) -> Vec<T> {
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    let mut shares = objects.chunks(objects.len().div_ceil(cores).max(SHARE));
    let own = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let others: Vec<_> = shares.map(|share| scope.spawn(|| share.iter().map(work).collect::<Vec<_>>())).collect();
        let others = others.into_iter().flat_map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)));
        own.iter().map(work).chain(others).collect()
    })
}
