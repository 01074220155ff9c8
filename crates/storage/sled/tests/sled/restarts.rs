//! Tests of what a folder holds when it is opened again.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use coracle_api::{ObjectKey, Revision};
use coracle_sled::Sled;
use coracle_store::{Change, Dump, Filter, LocalStorage, Page, ReadError, Store, Write};
use futures::future::try_join_all;

use crate::{PODS, files, folder_of, key, noise, open, pod, put, set};

#[tokio::test]
async fn a_watch_resumes_after_a_restart_unless_it_missed_a_change() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    set(&store, "a", put("x")).await;
    set(&store, "a", Change::Delete).await;
    store.commit(Write { collection: "nodes".into(), ..pod("n", None, put("x")) }).await.unwrap();
    drop(store);

    let store = open(dir.path());
    let watch = |after| store.watch(PODS, Filter::default(), Revision(after));
    assert_eq!(watch(2).err(), Some(ReadError::Expired { oldest: Revision(3) }));
    set(&store, "b", put("x")).await;
    assert_eq!(watch(3).unwrap().next().await.unwrap().record.revision, Revision(5));
}

#[tokio::test]
async fn large_values_survive_and_stay_out_of_the_files_that_sled_never_syncs() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    for (name, length) in [("a", 1 << 20), ("b", 3 << 20), ("c", 0), ("a", 1 << 19), ("d", 1 << 20)] {
        set(&store, name, put(format!(",,{}", noise(length as u64, length)))).await;
    }
    set(&store, "b", Change::Delete).await;
    store.close().await;

    assert_eq!(fs::read_dir(dir.path().join("sled/blobs")).unwrap().count(), 0);
    assert!(open(dir.path()).all(PODS, None) == store.all(PODS, None));
}

#[tokio::test]
async fn thousands_of_objects_come_back_each_with_its_own_summary() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    let writes = (0..5000).map(|number| store.commit(pod(&number.to_string(), None, put(format!("web,n{number}")))));
    try_join_all(writes).await.unwrap();
    store.close().await;
    assert!(open(dir.path()).all(PODS, None) == store.all(PODS, None));
}

#[tokio::test]
async fn only_the_owner_has_access_to_the_files() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("new/store");
    for name in ["created", "reopened"] {
        set(&open(&dir), name, put("x")).await;
        for path in files(&dir).into_keys().chain(["".into(), "sled".into()]) {
            assert_eq!(fs::metadata(dir.join(&path)).unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
}

/// Released code wrote the sample folders, and they must never be regenerated. Only the zeros at the end of each file
/// have been cut off. A kill left this one, whose last three changes are only in the WAL.
#[tokio::test]
async fn a_folder_of_format_3_opens_and_takes_writes() {
    opens_and_takes_writes("tests/format-3").await;
}

/// The first release converted this folder to format 3 from an older format, and left its objects uncompressed.
#[tokio::test]
async fn a_folder_with_uncompressed_objects_opens_and_takes_writes() {
    opens_and_takes_writes("tests/format-3-converted").await;
}

async fn opens_and_takes_writes(sample: &str) {
    let dir = folder_of(&files(&Path::new(env!("CARGO_MANIFEST_DIR")).join(sample)));
    let store = open(dir.path());
    let found = |store: &Store, collection, key| {
        store.get(collection, &key).map(|record| (record.revision.0, record.body.bytes().to_vec()))
    };

    assert_eq!(store.revision(), Revision(7));
    assert_eq!(found(&store, "nodes", ObjectKey::cluster("node01")), Some((2, b"ready".into())));
    assert_eq!(found(&store, PODS, key("updated")), Some((4, b"web,node01".into())));
    assert_eq!(found(&store, PODS, key("split")), Some((5, b"0123456789".repeat(500))));
    assert_eq!((found(&store, PODS, key("deleted")), store.changed_at(PODS)), (None, Revision(7)));

    set(&store, "split", Change::Delete).await;
    set(&store, "new", put(noise(0, 9000))).await;
    drop(store);
    assert!(fs::read(dir.path().join("stamp")).unwrap().starts_with(b"coracle-store 3\n"));

    // The folder may hold both uncompressed and compressed objects. Replacing either kind must remove all of its
    // chunks, or the checksum would not match at the next start.
    let store = open(dir.path());
    set(&store, "new", put("x")).await;
    set(&store, "updated", put("x")).await;
    store.close().await;
    assert!(open(dir.path()).all(PODS, None) == store.all(PODS, None) && store.all(PODS, None).len() == 2);
}

#[tokio::test]
async fn a_restore_keeps_the_revisions_of_objects_and_expires_all_earlier_history() {
    let store = Store::memory(Default::default());
    let dir = tempfile::tempdir().unwrap();
    for name in ["b", "a", "c", "b"] {
        set(&store, name, put(store.revision().to_string())).await;
    }
    Sled.restore(dir.path(), Dump { revision: Revision(100), ..store.dump() }).unwrap();

    let copy = open(dir.path());
    assert_eq!(copy.dump().objects, store.dump().objects);
    for collection in [PODS, "never-written"] {
        let expired = Some(ReadError::Expired { oldest: Revision(100) });
        assert_eq!(copy.watch(collection, Filter::default(), Revision(99)).err(), expired);
        let page = Page { at: Some(Revision(99)), ..Page::default() };
        assert_eq!(copy.list(collection, &Filter::default(), page).err(), expired);
        assert!(copy.watch(collection, Filter::default(), Revision(100)).is_ok());
    }
    assert_eq!(set(&copy, "a", put("x")).await.revision, Revision(101));
}
