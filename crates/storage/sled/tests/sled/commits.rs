//! Tests of writes that are in flight at the same time.

use coracle_api::Revision;
use coracle_store::{Change, CommitError, Config, Filter, Store, WatchEnd};
use futures::future::join_all;

use crate::{PODS, key, open, pod, put, set};

#[tokio::test]
async fn writes_are_checked_against_those_still_pending() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    let at = |revision| Some(Revision(revision));
    let cases = [
        (pod("a", None, put("1")), Ok(2)),
        (pod("a", None, put("2")), Err(CommitError::AlreadyExists)),
        (pod("a", at(2), put("1")), Ok(2)),
        (pod("a", at(2), put("2")), Ok(3)),
        (pod("a", at(2), put("3")), Err(CommitError::Conflict)),
        (pod("a", at(3), Change::Delete), Ok(4)),
        (pod("a", at(3), put("4")), Err(CommitError::NotFound)),
        (pod("a", None, put("5")), Ok(5)),
    ];
    for (result, expected) in cases.map(|(write, expected)| (store.commit(write), expected)) {
        assert_eq!(result.await.map(|record| record.revision.0), expected);
    }
    drop(store);
    assert_eq!(open(dir.path()).get(PODS, &key("a")).unwrap().body, "5");
}

#[tokio::test]
async fn a_refused_writer_sees_the_write_that_caused_the_refusal() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    set(&store, "counter", put("0")).await;
    let increment = async || {
        loop {
            let seen = store.get(PODS, &key("counter")).unwrap();
            let count: u32 = str::from_utf8(&seen.body.bytes()).unwrap().parse().unwrap();
            if store.commit(pod("counter", Some(seen.revision), put((count + 1).to_string()))).await.is_ok() {
                break;
            }
            assert!(store.get(PODS, &key("counter")).unwrap().revision > seen.revision);
        }
    };
    join_all((0..30).map(|_| increment())).await;
    assert_eq!(store.get(PODS, &key("counter")).unwrap().body, "30");
}

#[tokio::test]
async fn closing_finishes_commits_that_nobody_awaits_and_refuses_later_ones() {
    let dir = tempfile::tempdir().unwrap();
    for store in [Store::memory(Config::default()), open(dir.path())] {
        let (_, mut watch) = store.list_and_watch(PODS, Filter::default());
        (0..100).for_each(|number| drop(store.commit(pod(&number.to_string(), None, put("x")))));
        store.close().await;
        store.close().await;

        assert_eq!(store.all(PODS, None).len(), 100);
        assert_eq!(std::iter::from_fn(|| watch.try_next()).count(), 100);
        assert_eq!(watch.next().await, Err(WatchEnd::Closed));
        assert_eq!(store.commit(pod("late", None, put("x"))).await, Err(CommitError::Closed));
        assert_eq!(store.list_and_watch(PODS, Filter::default()).1.next().await, Err(WatchEnd::Closed));
    }
}
