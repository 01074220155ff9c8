//! Tests of how watches wait, fall behind and end.
#![allow(clippy::unwrap_used)]

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use coracle_api::{ObjectKey, Revision};
use coracle_store::{Change, Config, Content, Filter, Page, ReadError, Store, WatchEnd, Write};
use futures::FutureExt;

const PODS: &str = "pods";

fn creation(collection: &str, name: &str) -> Write {
    let change = Change::Put(Content { body: "body".into(), ..Content::default() });
    Write { collection: collection.into(), key: ObjectKey::new("default", name), expect: None, change }
}

async fn store_with_pods(config: Config, count: usize) -> Store {
    let store = Store::memory(config);
    create_pods(&store, 0..count).await;
    store
}

async fn create_pods(store: &Store, numbers: std::ops::Range<usize>) {
    for number in numbers {
        store.commit(creation(PODS, &format!("pod-{number}"))).await.unwrap();
    }
}

#[tokio::test]
async fn a_waiting_watch_is_woken_and_a_cancelled_wait_loses_nothing() {
    let store = Store::memory(Config::default());
    let mut watch = store.watch(PODS, Filter::default(), Revision(3)).unwrap();
    assert_eq!(watch.next().now_or_never(), None);
    let reader = tokio::spawn(async move { watch.next().await });
    tokio::task::yield_now().await;
    create_pods(&store, 0..3).await;
    assert_eq!(reader.await.unwrap().unwrap().record.revision, Revision(4));
}

#[tokio::test]
async fn a_burst_of_thousands_closes_no_watcher_even_without_history() {
    let store = Store::memory(Config { history_bytes: 0, ..Config::default() });
    let (_, mut watch) = store.list_and_watch(PODS, Filter::default());
    create_pods(&store, 0..10_000).await;
    assert_eq!(std::iter::from_fn(|| watch.try_next()).count(), 10_000);
}

#[tokio::test]
async fn only_the_watcher_that_does_not_read_is_closed_and_it_can_resume() {
    let store = store_with_pods(Config { backlog_bytes: 4096, ..Config::default() }, 100).await;
    let [mut reading, mut idle] = [(); 2].map(|()| store.watch(PODS, Filter::default(), Revision(1)).unwrap());
    idle.next().await.unwrap();
    for number in 100..200 {
        create_pods(&store, number..number + 1).await;
        reading.next().await.unwrap();
    }
    assert_eq!(idle.next().await, Err(WatchEnd::Lagged));
    assert_eq!(idle.progress(), Revision(2));
}

#[tokio::test]
async fn a_busy_collection_expires_only_its_own_history() {
    let store = Store::memory(Config { history_bytes: 4096, ..Config::default() });
    store.commit(creation("nodes", "a")).await.unwrap();
    create_pods(&store, 0..100).await;

    assert!(store.watch("nodes", Filter::default(), Revision(1)).unwrap().try_next().is_some());
    let Err(ReadError::Expired { oldest }) = store.watch(PODS, Filter::default(), Revision(2)) else { panic!() };
    let list_at = |at| store.list(PODS, &Filter::default(), Page { at: Some(at), ..Page::default() }).err();
    assert_eq!(list_at(oldest), None);
    assert_eq!(list_at(Revision(oldest.0 - 1)), Some(ReadError::Expired { oldest }));
    assert_eq!(list_at(Revision(103)), Some(ReadError::Future { current: Revision(102) }));
}

#[tokio::test]
async fn ended_watches_first_return_their_queued_events() {
    let store = store_with_pods(Config::default(), 1).await;
    let [mut pods, mut nodes] = [PODS, "nodes"].map(|name| store.watch(name, Filter::default(), Revision(1)).unwrap());
    store.end_watches(PODS);
    create_pods(&store, 1..2).await;

    assert_eq!(pods.next().await.unwrap().record.revision, Revision(2));
    assert_eq!(pods.next().await, Err(WatchEnd::Closed));
    assert_eq!(pods.progress(), Revision(2));
    assert_eq!(nodes.next().now_or_never(), None);
    drop(store);
    assert_eq!(nodes.next().await, Err(WatchEnd::Closed));
}

#[tokio::test]
async fn a_dropped_watch_is_no_longer_visited() {
    let store = Store::memory(Config::default());
    let visits = Arc::new(AtomicUsize::new(0));
    let counter = visits.clone();
    let counting =
        Filter { extra: Some(Arc::new(move |_| counter.fetch_add(1, Ordering::Relaxed) > 0)), ..Filter::default() };
    let (_, watch) = store.list_and_watch(PODS, counting);
    create_pods(&store, 0..1).await;
    drop(watch);
    create_pods(&store, 1..5).await;
    assert_eq!(visits.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn a_writer_waits_until_a_watcher_has_read_its_change_but_only_once_for_one_that_has_stalled() {
    let long_timeout = Duration::from_secs(3600);
    let store = Store::memory(Config::default());
    let mut watch = store.watch(PODS, Filter::default(), store.revision()).unwrap();
    let _untracked = store.watch(PODS, Filter::default(), store.revision()).unwrap();
    store.track_delivery(&watch);

    create_pods(&store, 0..1).await;
    let mut delivered = pin!(store.wait_for_delivery(long_timeout));
    assert_eq!(delivered.as_mut().now_or_never(), None);
    assert!(watch.next().await.is_ok());
    assert_eq!(watch.next().now_or_never(), None);
    delivered.await;

    create_pods(&store, 1..2).await;
    store.wait_for_delivery(Duration::ZERO).await;
    create_pods(&store, 2..3).await;
    assert_eq!(store.wait_for_delivery(long_timeout).now_or_never(), Some(()));
}

#[tokio::test]
async fn a_reader_gets_only_the_new_changes_until_the_history_is_compacted() {
    let store = store_with_pods(Config::default(), 2).await;
    let read = |seen| {
        let changes = store.changes(PODS, seen);
        (changes.is_reset, changes.transitions.len())
    };
    assert_eq!(read(None), (true, 2));
    let seen = store.changed_at(PODS);
    assert_eq!(read(Some(seen)), (false, 0));
    create_pods(&store, 2..3).await;
    assert_eq!(read(Some(seen)), (false, 1));

    store.compact(PODS);
    assert_eq!(read(Some(seen)), (true, 3));
    assert_eq!(read(Some(store.changed_at(PODS))), (false, 0));
    assert!(matches!(store.watch(PODS, Filter::default(), seen), Err(ReadError::Expired { .. })));
}
