//! Tests of a store on the sled back end, through the public interfaces of both crates.
#![allow(clippy::unwrap_used)]

mod commits;
mod crashes;
mod damage;
mod footprint;
mod model;
mod restarts;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use coracle_sled::{OpenError, Sled};
use coracle_store::{Change, Config, Content, Fields, LocalStorage, Record, Store, Summary, Write};

const PODS: &str = "pods";

/// In these tests a body has the form `APP,NODE,PADDING`, which gives the label `app` and the field `spec.nodeName`.
fn summarise(_collection: &str, body: &[u8]) -> Summary {
    let mut words = body.split(|byte| *byte == b',').map(|word| String::from_utf8_lossy(word).into_owned());
    let app = words.next().unwrap_or_default();
    let node = words.next().unwrap_or_default();
    Summary {
        labels: [("app".into(), app)].into(),
        fields: Fields::new(&[("spec.nodeName", node)]),
        ..Summary::default()
    }
}

fn try_open(dir: &Path) -> Result<Store, OpenError> {
    Sled.open(dir, Config::default(), &summarise).map_err(|error| error.downcast().unwrap())
}

fn open(dir: &Path) -> Store {
    try_open(dir).unwrap()
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

fn put(body: impl Into<Vec<u8>>) -> Change {
    let body = body.into();
    Change::Put(Content { summary: summarise(PODS, &body), body: body.into() })
}

/// Returns random text, which does not compress.
fn noise(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..length).map(|_| random.alphanumeric()).collect()
}

fn pod(name: &str, expect: Option<Revision>, change: Change) -> Write {
    Write { collection: PODS.into(), key: key(name), expect, change }
}

/// Commits the change to a pod, whatever its current revision is.
async fn set(store: &Store, name: &str, change: Change) -> Arc<Record> {
    let expect = store.get(PODS, &key(name)).map(|record| record.revision);
    store.commit(pod(name, expect, change)).await.unwrap()
}

/// Returns the contents of every file under `dir`, by its relative path.
fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            found.extend(files(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        } else {
            found.insert(name, fs::read(entry.path()).unwrap());
        }
    }
    found
}

/// Creates a temporary folder that holds these files.
fn folder_of(files: &BTreeMap<PathBuf, Vec<u8>>) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    for (path, bytes) in files {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    dir
}
