//! Tests of how much disk space a folder takes.

use std::fs;

use coracle_store::{Change, Write};

use crate::{PODS, key, noise, open, pod, put, set};

#[tokio::test]
async fn the_space_of_old_versions_is_reused() {
    const OBJECTS: usize = 100;
    const ROUNDS: usize = 40;
    const BYTES: usize = 4000;
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    let padding = noise(0, BYTES);
    for round in 0..ROUNDS {
        let rewrite = |number: usize| -> Write {
            let name = number.to_string();
            pod(
                &name,
                store.get(PODS, &key(&name)).map(|record| record.revision),
                put(format!("web,n{round},{padding}")),
            )
        };
        assert!(store.commit_batch((0..OBJECTS).map(rewrite).collect()).await.iter().all(Result::is_ok));
    }
    // sled has written each version several times, so without reuse the file would be several times this bound.
    let file_bytes = fs::metadata(dir.path().join("sled/db")).unwrap().len() as usize;
    assert!(file_bytes < OBJECTS * ROUNDS * BYTES, "{file_bytes}");
}

#[tokio::test]
async fn deleting_most_objects_shrinks_the_folder_and_keeps_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let file_bytes = || fs::metadata(dir.path().join("sled/db")).unwrap().len();
    let store = open(dir.path());
    let padding = noise(0, 100_000);
    for number in 0..60 {
        set(&store, &number.to_string(), put(format!("web,n{number},{padding}"))).await;
    }
    let full_bytes = file_bytes();
    // The newest objects stay, so that the end of sled's file is in use.
    for number in 0..50 {
        set(&store, &number.to_string(), Change::Delete).await;
    }
    // This is too large for the WAL, so it waits for the compaction and goes into the new database.
    set(&store, "large", put(format!("web,n,{}", noise(1, 300_000)))).await;
    set(&store, "small", put("web,n,")).await;
    assert!(file_bytes() < full_bytes / 2, "{} of {full_bytes}", file_bytes());
    assert!(!dir.path().join("sled.before").exists());

    let contents = |store: &coracle_store::Store| {
        store.all(PODS, None).iter().map(|record| (record.revision, record.body.clone())).collect::<Vec<_>>()
    };
    let expected = contents(&store);
    assert_eq!(expected.len(), 12);
    store.close().await;
    assert!(contents(&open(dir.path())) == expected);
}
