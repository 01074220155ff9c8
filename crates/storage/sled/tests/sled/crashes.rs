//! Tests in which a child process writes to a store until it is killed or its disk is full.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use coracle_api::Revision;
use coracle_store::{Change, CommitError, Store, Write};

use crate::{PODS, key, noise, open, pod, put};

const DIR_VARIABLE: &str = "CORACLE_TEST_STORE";
const ACKNOWLEDGED: &str = "acknowledged ";
const OBJECTS: u64 = 40;

/// The write at each revision is a function of that revision alone. So a test can check the store wherever the child
/// process stopped.
fn name(revision: u64) -> String {
    format!("pod-{}", revision % OBJECTS)
}

/// Returns the body that is written at `revision`, or `None` if that revision is a deletion.
fn body(revision: u64) -> Option<String> {
    let padding = match revision % 160 {
        // The store grows past 4 MiB and then shrinks again, which starts a compaction.
        100..106 => 1 << 20,
        _ => revision as usize * 331 % 9000,
    };
    (!revision.is_multiple_of(7) || revision < 2 + OBJECTS)
        .then(|| format!("web,{revision},{}", noise(revision, padding)))
}

fn write_at(revision: u64) -> Write {
    let earlier = revision.checked_sub(OBJECTS).filter(|earlier| *earlier >= 2 && body(*earlier).is_some());
    pod(&name(revision), earlier.map(Revision), body(revision).map_or(Change::Delete, put))
}

/// Asserts that the store holds exactly the writes up to its own revision, which include all acknowledged ones.
fn assert_holds_a_prefix(store: &Store, acknowledged: u64) {
    let newest = store.revision().0;
    assert!(newest >= acknowledged, "{acknowledged} was acknowledged, and the store is at {newest}");
    for revision in (2..=newest).rev().take(OBJECTS as usize) {
        let found = store.get(PODS, &key(&name(revision))).map(|record| (record.revision.0, record.body.to_bytes()));
        assert!(found == body(revision).map(|body| (revision, body.into())), "revision {revision} of {newest}");
    }
}

#[tokio::test]
#[ignore = "the child process of the other tests here"]
async fn writer() {
    let Some(dir) = env::var_os(DIR_VARIABLE) else { return };
    println!("\n{ACKNOWLEDGED}0");
    let store = open(Path::new(&dir));
    for _ in 0..2000 {
        let next = store.revision().0 + 1;
        for result in [0, 1, 2, 3, 4].map(|offset| store.commit(write_at(next + offset))) {
            match result.await {
                Ok(record) => println!("{ACKNOWLEDGED}{}", record.revision),
                Err(error) => {
                    assert!(matches!(error, CommitError::Failed(_)), "{error}");
                    assert_eq!(store.commit(pod("small", None, put("x"))).await, Err(error));
                    return assert_holds_a_prefix(&store, next - 1);
                }
            }
        }
    }
    panic!("neither killed nor out of room");
}

/// Starts a shell that runs `setup` and then executes the `writer` test. Returns the process, and the revisions that
/// it prints as acknowledged.
fn spawn_writer(dir: &Path, setup: &str) -> (Child, impl Iterator<Item = u64> + use<>) {
    let script = format!("{setup} exec \"$0\" --exact crashes::writer --ignored --nocapture");
    let mut command = Command::new("sh");
    command.args(["-c", &script]).arg(env::current_exe().unwrap()).env(DIR_VARIABLE, dir).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines.filter_map(|line| line.unwrap().strip_prefix(ACKNOWLEDGED)?.parse().ok()))
}

#[test]
fn every_acknowledged_write_survives_sigkill() {
    let dir = tempfile::tempdir().unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    for round in 0..10 {
        let (mut child, mut acknowledged) = spawn_writer(dir.path(), "");
        // Every third kill, the first included, comes while the folder is being opened.
        let seen = acknowledged.nth(if round % 3 == 0 { 0 } else { random.usize(1..150) }).unwrap();
        child.kill().unwrap();
        child.wait().unwrap();
        assert_holds_a_prefix(&open(dir.path()), acknowledged.last().unwrap_or(seen));
    }
}

#[test]
fn a_full_disk_stops_writes_but_not_reads_and_loses_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (mut child, acknowledged) = spawn_writer(dir.path(), "trap '' XFSZ; ulimit -f 1500;");
    let newest = acknowledged.last().unwrap();
    assert!(child.wait().unwrap().success() && newest > 1);
    assert_holds_a_prefix(&open(dir.path()), newest);
}
