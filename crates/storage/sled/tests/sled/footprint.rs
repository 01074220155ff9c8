//! Tests of how much disk space a folder takes.

use std::fs;

use coracle_store::Write;

use crate::{PODS, key, noise, open, pod, put};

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
