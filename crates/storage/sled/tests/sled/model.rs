//! Runs random operations on a store, and compares each result with a model that keeps the state at every revision.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use coracle_api::{ObjectKey, Revision};
use coracle_sled::Sled;
use coracle_store::{
    Change, CommitError, Config, Event, EventKind, Filter, LocalStorage, Page, ReadError, Record, Store, Watch, Write,
};
use fastrand::Rng;

use crate::{put, summarise};

const COLLECTIONS: [&str; 2] = ["pods", "nodes"];
const NAMESPACES: [&str; 4] = ["a", "a-b", "ab", "b"];
const NAMES: [&str; 4] = ["x", "x-1", "y", "z"];
const NODES: [&str; 3] = ["", "n1", "n2"];
const APPS: [&str; 2] = ["web", "db"];

type State = BTreeMap<(&'static str, String), Arc<Record>>;

struct Watcher {
    collection: &'static str,
    filter: Filter,
    /// Every event up to this revision has been checked.
    seen: u64,
    watch: Watch,
}

struct Simulation {
    random: Rng,
    store: Store,
    /// The expected state at each revision, indexed by the revision.
    states: Vec<State>,
    watchers: Vec<Watcher>,
    /// The store may have dropped the history before this revision.
    complete_since: u64,
}

impl Simulation {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        self.random.choice(choices).unwrap()
    }

    fn key(&mut self) -> ObjectKey {
        ObjectKey::new(self.pick(&NAMESPACES), self.pick(&NAMES))
    }

    fn filter(&mut self) -> Filter {
        let terms = [
            format!("metadata.name={}", self.pick(&NAMES)),
            format!("metadata.namespace={}", self.pick(&NAMESPACES)),
            format!("spec.nodeName={}", self.pick(&NODES)),
            format!("spec.nodeName!={}", self.pick(&NODES)),
        ];
        let terms: Vec<_> = terms.into_iter().filter(|_| self.random.u8(..4) == 0).collect();
        let labels = if self.random.u8(..4) == 0 { "app=web" } else { "" };
        let namespace = (self.random.u8(..3) == 0).then(|| self.pick(&NAMESPACES).to_owned());
        Filter { namespace, labels: labels.parse().unwrap(), fields: terms.join(",").parse().unwrap(), extra: None }
    }

    fn revision(&self) -> u64 {
        self.states.len() as u64 - 1
    }

    fn matching(&self, collection: &str, filter: &Filter, revision: u64) -> Vec<Arc<Record>> {
        let wanted = self.states[revision as usize].iter().filter(|((name, _), _)| *name == collection);
        wanted.map(|(_, record)| record.clone()).filter(|record| filter.matches(record)).collect()
    }

    /// Makes up a write, applies it to the model, and returns it with its expected result.
    fn plan_write(&mut self) -> (Write, Result<Arc<Record>, CommitError>) {
        let collection = self.pick(&COLLECTIONS);
        let key = self.key();
        let mut state = self.states.last().unwrap().clone();
        let revision = Revision(self.revision() + 1);
        let id = (collection, key.to_string());
        let before = state.get(&id).cloned();
        let current = before.as_ref().map(|before| before.revision);
        let expect = self.random.choice([current, current, current, current, None, Some(Revision(1))]).unwrap();
        let padding = ".".repeat(self.random.choice([0, 0, 0, 4070, 9000]).unwrap());
        let body = format!("{},{},{padding}", self.pick(&APPS), self.pick(&NODES));
        let change = if self.random.u8(..4) == 0 { Change::Delete } else { put(body) };
        let expected = match (before, &change) {
            (Some(_), _) if expect.is_none() => Err(CommitError::AlreadyExists),
            (Some(_), _) if expect != current => Err(CommitError::Conflict),
            (None, _) if expect.is_some() => Err(CommitError::NotFound),
            (None, Change::Delete) => Err(CommitError::NotFound),
            (Some(before), Change::Put(content)) if before.body == content.body => Ok(before),
            (Some(before), Change::Delete) => {
                state.remove(&id);
                Ok(Arc::new(Record { revision, ..(*before).clone() }))
            }
            (_, Change::Put(content)) => {
                let body = content.body.clone().into();
                let summary = content.summary.clone();
                let record = Arc::new(Record { key: key.clone(), revision, body, summary });
                state.insert(id, record.clone());
                Ok(record)
            }
        };
        if expected.as_ref().is_ok_and(|record| record.revision == revision) {
            self.states.push(state);
        }
        (Write { collection: collection.into(), key, expect, change }, expected)
    }

    async fn write_several(&mut self) {
        let planned: Vec<_> = (0..self.random.usize(1..8)).map(|_| self.plan_write()).collect();
        let pending: Vec<_> =
            planned.into_iter().map(|(write, expected)| (self.store.commit(write), expected)).collect();
        for (result, expected) in pending {
            assert_eq!(result.await, expected);
        }
        assert_eq!(self.store.revision().0, self.revision());
    }

    fn check_list(&mut self) {
        let collection = self.pick(&COLLECTIONS);
        let filter = self.filter();
        let at = self.recent_revision();
        let after = self.random.bool().then(|| self.key());
        let limit = self.random.usize(1..8);
        let mut expected = self.matching(collection, &filter, at);
        expected.retain(|record| after.as_ref().is_none_or(|after| record.key.to_string() > after.to_string()));
        let rest = expected.split_off(limit.min(expected.len())).len();
        let counted = rest > 0 && filter.labels.is_empty() && filter.fields.0.is_empty();
        match self.store.list(collection, &filter, Page { at: Some(Revision(at)), after, limit: Some(limit) }) {
            Ok(page) => assert_eq!(
                (page.revision.0, page.items, page.more, page.remaining),
                (at, expected, rest > 0, counted.then_some(rest))
            ),
            Err(error) => self.check_expiry(error, at),
        }
    }

    fn recent_revision(&mut self) -> u64 {
        self.revision().saturating_sub(self.random.u64(..30)).max(1)
    }

    fn check_expiry(&self, error: ReadError, asked: u64) {
        let ReadError::Expired { oldest } = error else { panic!("{error}") };
        assert!(asked < oldest.0 && oldest.0 <= self.complete_since.min(self.revision()), "{error}, asked for {asked}");
    }

    fn start_watch(&mut self) {
        let collection = self.pick(&COLLECTIONS);
        let filter = self.filter();
        if self.random.bool() {
            let (listing, watch) = self.store.list_and_watch(collection, filter.clone());
            assert_eq!(listing.items, self.matching(collection, &filter, self.revision()));
            return self.watchers.push(Watcher { collection, filter, seen: listing.revision.0, watch });
        }
        let seen = self.recent_revision() + self.random.u64(..4);
        match self.store.watch(collection, filter.clone(), Revision(seen)) {
            Ok(watch) => self.watchers.push(Watcher { collection, filter, seen, watch }),
            Err(error) => self.check_expiry(error, seen),
        }
    }

    /// Derives the expected event from the difference between the matching objects at `revision` and just before it.
    fn event(&self, watcher: &Watcher, revision: u64) -> Option<Event> {
        let [before, after] = [revision - 1, revision].map(|at| self.matching(watcher.collection, &watcher.filter, at));
        if let Some(record) = after.iter().find(|record| record.revision.0 == revision) {
            let kind = if after.len() > before.len() { EventKind::Added } else { EventKind::Modified };
            return Some(Event { kind, record: record.clone() });
        }
        let deleted = Record::clone(before.iter().find(|record| !after.contains(record))?);
        Some(Event { kind: EventKind::Deleted, record: Arc::new(Record { revision: Revision(revision), ..deleted }) })
    }

    fn check_watchers(&mut self) {
        for mut watcher in std::mem::take(&mut self.watchers) {
            for revision in watcher.seen + 1..=self.revision() {
                if let Some(event) = self.event(&watcher, revision) {
                    assert_eq!(watcher.watch.progress().0, revision - 1);
                    assert_eq!(watcher.watch.try_next(), Some(event));
                }
                watcher.seen = revision;
            }
            assert_eq!((watcher.watch.try_next(), watcher.watch.progress().0), (None, watcher.seen));
            if self.random.u8(..4) > 0 {
                self.watchers.push(watcher);
            }
        }
    }

    fn check_state(&self) {
        for collection in COLLECTIONS {
            let at = |revision| self.matching(collection, &Filter::default(), revision);
            let changed_at =
                (2..=self.revision()).rev().find(|revision| at(*revision) != at(revision - 1)).unwrap_or(0);
            assert_eq!(self.store.all(collection, None), at(self.revision()));
            assert_eq!(self.store.changed_at(collection).0, changed_at);
        }
    }
}

async fn run(seed: u64, dir: Option<&Path>) {
    println!("seed {seed}");
    let has_short_history = seed % 2 == 1;
    let config =
        if has_short_history { Config { history_bytes: 30_000, ..Config::default() } } else { Config::default() };
    let start = || dir.map_or_else(|| Store::memory(config), |dir| Sled.open(dir, config, &summarise).unwrap());
    let random = Rng::with_seed(seed);
    let states = vec![State::new(); 2];
    let complete_since = if has_short_history { u64::MAX } else { 0 };
    let mut simulation = Simulation { random, store: start(), states, watchers: Vec::new(), complete_since };
    for _ in 0..400 {
        match simulation.random.u8(..50) {
            0..12 => simulation.write_several().await,
            12..36 => simulation.check_list(),
            36..45 => simulation.start_watch(),
            45..49 => simulation.check_watchers(),
            _ if dir.is_some() => {
                simulation.check_watchers();
                simulation.watchers.clear();
                simulation.store.close().await;
                simulation.store = start();
                simulation.complete_since = simulation.complete_since.max(simulation.revision());
            }
            _ => {}
        }
        simulation.check_state();
    }
    simulation.check_watchers();
}

#[tokio::test]
async fn the_memory_store_agrees_with_the_model() {
    for seed in 0..16 {
        run(seed, None).await;
    }
}

#[tokio::test]
async fn the_disk_store_agrees_with_the_model_across_restarts() {
    for seed in 100..104 {
        run(seed, Some(tempfile::tempdir().unwrap().path())).await;
    }
}
