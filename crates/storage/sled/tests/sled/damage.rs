//! Tests of folders that must be refused, and left as they were found.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_sled::OpenErrorKind;
use coracle_store::Record;

use crate::{PODS, files, folder_of, noise, open, put, set, try_open};

type Files = BTreeMap<PathBuf, Vec<u8>>;
type Damage = fn(&mut Files);

/// Returns the files of a folder as a kill leaves it, and the records in it. sled's file has several segments. The last
/// writes are only in the WAL, and use both of its halves.
async fn healthy_folder() -> (Files, Vec<Arc<Record>>) {
    let dir = tempfile::tempdir().unwrap();
    let mut store = open(dir.path());
    let mut sled_files = Files::new();
    for number in 0..240 {
        if number == 140 {
            store.close().await;
            sled_files = files(&dir.path().join("sled"));
            store = open(dir.path());
        }
        set(&store, &format!("pod-{}", number % 100), put(format!("web,n{number},{}", noise(number, 3000)))).await;
    }
    let mut killed =
        Files::from_iter(sled_files.into_iter().map(|(path, bytes)| (Path::new("sled").join(path), bytes)));
    killed.extend(["stamp", "journal"].map(|name| (name.into(), fs::read(dir.path().join(name)).unwrap())));
    (killed, store.all(PODS, None))
}

fn file<'a>(files: &'a mut Files, name: &str) -> &'a mut Vec<u8> {
    files.get_mut(Path::new(name)).unwrap()
}

/// Truncates a file where `text` first occurs in it.
fn truncate_at(files: &mut Files, name: &str, text: &[u8]) {
    let log = file(files, name);
    log.truncate(log.windows(text.len()).position(|bytes| bytes == text).unwrap());
}

#[tokio::test]
async fn a_damaged_folder_is_refused_with_the_reason_and_left_untouched() {
    let (healthy, records) = healthy_folder().await;
    assert!(open(folder_of(&healthy).path()).all(PODS, None) == records);
    let cases: [(Damage, &str); 13] = [
        (
            |files| truncate_at(files, "journal", b"web,n239"),
            "is damaged: writes were acknowledged up to revision 241, but its log ends at 240",
        ),
        (
            |files| drop(files.remove(Path::new("journal"))),
            "is damaged: writes were acknowledged up to revision 241, but its log ends at 141",
        ),
        (|files| truncate_at(files, "sled/db", b"web,n139"), "is damaged: writes were acknowledged up to revision 241"),
        (|files| file(files, "sled/db").clear(), "is damaged: writes were acknowledged"),
        (|files| file(files, "sled/db").fill(7), "is damaged"),
        (|files| file(files, "sled/conf").fill(b'?'), "is damaged: sled cannot read it"),
        (|files| drop(files.remove(Path::new("sled/db"))), "is damaged: sled/db is missing"),
        (|files| drop(files.remove(Path::new("stamp"))), "is damaged: its stamp file is missing"),
        (|files| file(files, "stamp").clear(), "is damaged: its stamp file is missing or empty"),
        (|files| file(files, "stamp")[33..36].fill(b'0'), "is damaged: its stamp file is unreadable"),
        (|files| *file(files, "stamp") = b"coracle-store 4\n\xff".into(), "has format 4, which needs a newer Coracle"),
        (|files| file(files, "stamp")[14] = b'1', "has format 1, which was never released and is not supported"),
        (|files| file(files, "stamp")[14] = b'2', "has format 2, which was never released and is not supported"),
    ];
    for (damage, expected) in cases {
        let mut damaged = healthy.clone();
        damage(&mut damaged);
        let dir = folder_of(&damaged);
        let message = try_open(dir.path()).err().expect(expected).to_string();
        assert!(message.contains(&format!("{} {expected}", dir.path().display())), "{message}");
        assert!(files(dir.path()) == damaged, "changed by: {message}");
    }
}

#[tokio::test]
async fn a_flipped_bit_is_either_harmless_or_refused() {
    let (healthy, records) = healthy_folder().await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut refusals = 0;
    for name in ["sled/db", "sled/db", "journal"].repeat(5) {
        let mut damaged = healthy.clone();
        let log = file(&mut damaged, name);
        let offset = random.usize(..log.iter().rposition(|byte| *byte != 0).unwrap());
        log[offset] ^= 1;
        let dir = folder_of(&damaged);
        match try_open(dir.path()) {
            Ok(store) => assert!(store.all(PODS, None) == records, "a flip in {name} at {offset} went unnoticed"),
            Err(error) => {
                assert!(matches!(error.kind, OpenErrorKind::Damaged(_)), "{error}");
                assert!(files(dir.path()) == damaged, "changed by: {error}");
                refusals += 1;
            }
        }
    }
    assert!(refusals > 0);
}

#[tokio::test]
async fn a_folder_in_use_is_refused_until_its_store_closes() {
    let dir = tempfile::tempdir().unwrap();
    let store = open(dir.path());
    assert!(matches!(try_open(dir.path()).err().unwrap().kind, OpenErrorKind::InUse));
    set(&store, "a", put("x")).await;
    store.close().await;
    assert_eq!(open(dir.path()).all(PODS, None).len(), 1);
}

#[tokio::test]
async fn a_store_whose_creation_was_interrupted_is_created_again() {
    const UNFINISHED: &str = "coracle-store 3\n00000000000000000000 6522df69\n";
    let cases: [&[(&str, &str)]; 3] = [
        &[("stamp", "")],
        &[("stamp", UNFINISHED)],
        &[("stamp", UNFINISHED), ("sled/conf", "segment_size: 5"), ("sled/db", "torn")],
    ];
    for case in cases {
        let dir = folder_of(&case.iter().map(|(name, text)| (name.into(), text.as_bytes().into())).collect());
        set(&open(dir.path()), "a", put("x")).await;
        assert_eq!(open(dir.path()).all(PODS, None).len(), 1);
    }
}

#[tokio::test]
async fn the_first_write_fails_with_the_reason_if_the_store_cannot_be_created() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir(dir.path().join("journal")).unwrap();
    let store = open(dir.path());
    let error = store.commit(crate::pod("a", None, put("x"))).await.unwrap_err().to_string();
    assert!(error.contains(&format!("{} cannot be opened: Is a directory", dir.path().display())), "{error}");
    assert!(store.all(PODS, None).is_empty());
}

#[test]
fn a_file_in_place_of_the_folder_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(try_open(file.path()).err().unwrap().kind, OpenErrorKind::Io(_)));
    assert_eq!(fs::read(file.path()).unwrap(), b"");
}
