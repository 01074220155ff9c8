//! Folders that must be refused, and left as they were found.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_store::{Problem, Record};

use crate::{PODS, files, folder_of, noise, open, put, set, try_open};

type Files = BTreeMap<PathBuf, Vec<u8>>;
type Harm = fn(&mut Files);

/// A log of several segments, as a kill leaves it: the last writes are in the journal alone, in both its halves.
async fn healthy_folder() -> (Files, Vec<Arc<Record>>) {
    let dir = tempfile::tempdir().unwrap();
    let (mut store, mut settled) = (open(dir.path()), Files::new());
    for number in 0..240 {
        if number == 140 {
            store.close().await;
            settled = files(&dir.path().join("sled"));
            store = open(dir.path());
        }
        set(&store, &format!("pod-{}", number % 100), put(format!("web,n{number},{}", noise(number, 3000)))).await;
    }
    let mut killed = Files::from_iter(settled.into_iter().map(|(path, bytes)| (Path::new("sled").join(path), bytes)));
    killed.extend(["stamp", "journal"].map(|name| (name.into(), fs::read(dir.path().join(name)).unwrap())));
    (killed, store.all(PODS, None))
}

fn file<'a>(files: &'a mut Files, name: &str) -> &'a mut Vec<u8> {
    files.get_mut(Path::new(name)).unwrap()
}

fn cut_at(files: &mut Files, name: &str, text: &[u8]) {
    let log = file(files, name);
    log.truncate(log.windows(text.len()).position(|bytes| bytes == text).unwrap());
}

#[tokio::test]
async fn a_harmed_folder_is_refused_by_name_and_left_untouched() {
    let (healthy, records) = healthy_folder().await;
    assert!(open(folder_of(&healthy).path()).all(PODS, None) == records);
    let cases: [(Harm, &str); 11] = [
        (
            |files| cut_at(files, "journal", b"web,n239"),
            "is damaged: writes were acknowledged up to revision 241, but its log ends at 240",
        ),
        (
            |files| drop(files.remove(Path::new("journal"))),
            "is damaged: writes were acknowledged up to revision 241, but its log ends at 141",
        ),
        (|files| cut_at(files, "sled/db", b"web,n139"), "is damaged: writes were acknowledged up to revision 241"),
        (|files| file(files, "sled/db").clear(), "is damaged: writes were acknowledged"),
        (|files| file(files, "sled/db").fill(7), "is damaged"),
        (|files| file(files, "sled/conf").fill(b'?'), "is damaged: sled cannot read it"),
        (|files| drop(files.remove(Path::new("sled/db"))), "is damaged: sled/db is missing"),
        (|files| drop(files.remove(Path::new("stamp"))), "is damaged: its stamp file is missing"),
        (|files| file(files, "stamp").clear(), "is damaged: its stamp file is missing or empty"),
        (|files| file(files, "stamp")[33..36].fill(b'0'), "is damaged: its stamp file is unreadable"),
        (|files| *file(files, "stamp") = b"coracle-store 4\n\xff".into(), "has format 4, which needs a newer Coracle"),
    ];
    for (harm, expected) in cases {
        let mut harmed = healthy.clone();
        harm(&mut harmed);
        let dir = folder_of(&harmed);
        let message = try_open(dir.path()).err().expect(expected).to_string();
        assert!(message.contains(&format!("{} {expected}", dir.path().display())), "{message}");
        assert!(files(dir.path()) == harmed, "changed by: {message}");
    }
}

#[tokio::test]
async fn a_flipped_bit_is_either_harmless_or_refused() {
    let (healthy, records) = healthy_folder().await;
    let (mut random, mut refusals) = (fastrand::Rng::with_seed(1), 0);
    for name in ["sled/db", "sled/db", "journal"].repeat(5) {
        let mut harmed = healthy.clone();
        let log = file(&mut harmed, name);
        let offset = random.usize(..log.iter().rposition(|byte| *byte != 0).unwrap());
        log[offset] ^= 1;
        let dir = folder_of(&harmed);
        match try_open(dir.path()) {
            Ok(store) => assert!(store.all(PODS, None) == records, "a flip in {name} at {offset} went unnoticed"),
            Err(error) => {
                assert!(matches!(error.problem, Problem::Damaged(_)), "{error}");
                assert!(files(dir.path()) == harmed, "changed by: {error}");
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
    assert!(matches!(try_open(dir.path()).err().unwrap().problem, Problem::InUse));
    set(&store, "a", put("x")).await;
    store.close().await;
    assert_eq!(open(dir.path()).all(PODS, None).len(), 1);
}

#[tokio::test]
async fn whatever_an_interrupted_first_start_leaves_is_started_afresh() {
    const UNFINISHED: &str = "coracle-store 1\n00000000000000000000 6522df69\n";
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

#[test]
fn a_file_in_place_of_the_folder_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(matches!(try_open(file.path()).err().unwrap().problem, Problem::Io(_)));
    assert_eq!(fs::read(file.path()).unwrap(), b"");
}
