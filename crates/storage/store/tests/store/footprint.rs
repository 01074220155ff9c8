//! What the folder grows to.

use std::fs;

use coracle_store::Write;

use crate::{PODS, key, noise, open, pod, put};

#[tokio::test]
async fn the_room_of_old_versions_is_used_again() {
    const OBJECTS: usize = 100;
    const ROUNDS: usize = 40;
    const BYTES: usize = 4000;
    let dir = tempfile::tempdir().unwrap();
    let (store, padding) = (open(dir.path()), noise(0, BYTES));
    for round in 0..ROUNDS {
        let rewrite = |number: usize| -> Write {
            let name = number.to_string();
            pod(&name, store.get(PODS, &key(&name)).map(|it| it.revision), put(format!("web,n{round},{padding}")))
        };
        assert!(store.commit_together((0..OBJECTS).map(rewrite).collect()).await.iter().all(Result::is_ok));
    }
    // sled has written each version several times over.
    let log = fs::metadata(dir.path().join("sled/db")).unwrap().len() as usize;
    assert!(log < OBJECTS * ROUNDS * BYTES, "{log}");
}
