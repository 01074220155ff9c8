//! Compressing old versions changes nothing that a reader sees.

use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use coracle_store::{Change, Config, Content, Filter, Page, Store, Write};

const PODS: &str = "pods";

#[tokio::test]
async fn old_versions_are_compressed_and_are_read_as_they_were_written() {
    let store = Store::memory(Config { history_bytes: 3 << 20, ..Config::default() });
    let mut random = fastrand::Rng::with_seed(1);
    let mut live = store.watch(PODS, Filter::default(), store.revision()).unwrap();
    let mut midway = None;
    for turn in 0..2000 {
        let key = ObjectKey::new("default", random.u32(..600).to_string());
        let expect = store.get(PODS, &key).map(|record| record.revision);
        let content = Content { body: format!("{turn}{}", "x".repeat(4000)).into(), ..Content::default() };
        let change = if expect.is_some() && random.u8(..4) == 0 { Change::Delete } else { Change::Put(content) };
        store.commit(Write { collection: PODS.into(), key, expect, change }).await.unwrap();
        if turn == 1400 {
            midway = Some(store.list(PODS, &Filter::default(), Page::default()).unwrap());
        }
    }
    let midway = midway.unwrap();
    let page = Page { at: Some(midway.revision), ..Page::default() };
    assert!(store.list(PODS, &Filter::default(), page).unwrap().items == midway.items);

    let written = Vec::from_iter(std::iter::from_fn(|| live.try_next()));
    let mut resumed = store.watch(PODS, Filter::default(), midway.revision).unwrap();
    let replayed = Vec::from_iter(std::iter::from_fn(|| resumed.try_next()));
    assert!(replayed == written[1401..]);
    assert!(replayed.iter().any(|event| event.record.body.is_compressed()));

    for record in store.all(PODS, None) {
        assert!(written.iter().any(|event| event.record == record));
        let is_in_history = store.watch(PODS, Filter::default(), Revision(record.revision.0 - 1)).is_ok();
        assert_eq!(record.body.is_compressed(), !is_in_history);
    }
}

#[tokio::test]
async fn the_history_lets_go_of_a_deleted_version_at_once() {
    let store = Store::memory(Config::default());
    let start = store.revision();
    let write = |expect, change| Write { collection: PODS.into(), key: ObjectKey::cluster("a"), expect, change };
    let content = Content { body: "text".into(), ..Content::default() };
    let created = store.commit(write(None, Change::Put(content))).await.unwrap();
    store.commit(write(Some(created.revision), Change::Delete)).await.unwrap();
    assert_eq!(Arc::strong_count(&created), 1);

    let mut resumed = store.watch(PODS, Filter::default(), start).unwrap();
    let replayed = Vec::from_iter(std::iter::from_fn(|| resumed.try_next()));
    assert!(replayed.len() == 2 && replayed.iter().all(|event| event.record.body == "text"));
}
