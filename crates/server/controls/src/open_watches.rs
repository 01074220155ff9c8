//! Counts the open watches of external clients, so that a test can wait until its controller has started.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::sync::watch;

use crate::injector::WatchKey;

type Counts = HashMap<WatchKey, usize>;

/// How many watches each client has on each collection.
#[derive(Default)]
pub(crate) struct OpenWatches(watch::Sender<Counts>);

/// Counts one watch as open until it is dropped.
pub(crate) struct OpenWatch {
    counts: watch::Sender<Counts>,
    key: WatchKey,
}

impl OpenWatches {
    pub(crate) fn open(&self, key: WatchKey) -> OpenWatch {
        self.0.send_modify(|counts| *counts.entry(key.clone()).or_default() += 1);
        OpenWatch { counts: self.0.clone(), key }
    }

    /// Returns the collections that `client` watches. An empty name stands for any client.
    pub(crate) fn watched_by(&self, client: &str) -> BTreeSet<Arc<str>> {
        collections(&self.0.borrow(), client)
    }

    /// Waits until `client` watches something, and one collection of each of the `kinds`.
    pub(crate) async fn wait_for(&self, client: &str, kinds: &[Vec<Arc<str>>]) {
        let is_watching = |counts: &Counts| {
            let watched = collections(counts, client);
            !watched.is_empty() && kinds.iter().all(|kind| kind.iter().any(|collection| watched.contains(collection)))
        };
        // The wait cannot fail, because `self` holds the sender.
        drop(self.0.subscribe().wait_for(is_watching).await);
    }
}

fn collections(counts: &Counts, client: &str) -> BTreeSet<Arc<str>> {
    let own = counts.keys().filter(|(each, _)| client.is_empty() || each.has_name(client));
    own.map(|(_, collection)| collection.clone()).collect()
}

impl Drop for OpenWatch {
    fn drop(&mut self) {
        self.counts.send_modify(|counts| match counts.get_mut(&self.key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(counts.remove(&self.key)),
        });
    }
}
