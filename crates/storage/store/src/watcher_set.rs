//! A collection's watchers, grouped so that a change visits only those that it can concern.

use std::cell::LazyCell;
use std::hash::BuildHasher;
use std::sync::Arc;

use coracle_api::Revision;
use foldhash::HashMap;

use crate::filter::Filter;
use crate::history::Transition;
use crate::watcher::Watcher;

/// Watchers, keyed by their address in memory.
type Group = HashMap<usize, Arc<Watcher>>;

/// What every object that a watcher matches has, apart from its namespace.
#[derive(Clone, Copy, Hash)]
enum Condition<'a> {
    Name(&'a str),
    Node(&'a str),
    Label(&'a str, &'a str),
    None,
}

impl<'a> Condition<'a> {
    /// Returns the conditions by which a watcher can be grouped: the object name that its filter requires, or failing
    /// that the node, or failing that any of the labels.
    fn of(filter: &'a Filter) -> Vec<Self> {
        if let Some(condition) = filter.required_name().map(Self::Name).or(filter.required_node_name().map(Self::Node))
        {
            return vec![condition];
        }
        let labels: Vec<_> = filter.required_labels().map(|(key, value)| Self::Label(key, value)).collect();
        if labels.is_empty() { vec![Self::None] } else { labels }
    }
}

/// Each watcher is in exactly one group.
#[derive(Default)]
pub(crate) struct WatcherSet {
    /// The key is the hash of a condition and of the required namespace, if any. A collision only costs time, because
    /// each watcher applies its filter.
    groups: HashMap<u64, Group>,
}

impl WatcherSet {
    /// Adds a watcher to the smallest group that it can be in, because selectors often share most of their labels.
    pub(crate) fn add(&mut self, watcher: &Arc<Watcher>) {
        let keys = self.keys_for(&watcher.filter).into_iter();
        let key = keys.min_by_key(|key| self.groups.get(key).map_or(0, Group::len)).unwrap_or_default();
        self.groups.entry(key).or_default().insert(Arc::as_ptr(watcher).addr(), watcher.clone());
    }

    pub(crate) fn remove(&mut self, watcher: &Arc<Watcher>) {
        for key in self.keys_for(&watcher.filter) {
            let Some(group) = self.groups.get_mut(&key) else { continue };
            group.remove(&Arc::as_ptr(watcher).addr());
            if group.is_empty() {
                self.groups.remove(&key);
            }
        }
    }

    /// Shows the change to every watcher whose filter could match the object before or after it.
    pub(crate) fn notify(&self, transition: &Transition) {
        let deleted_event_record = LazyCell::new(|| transition.deleted_event_record());
        for watcher in self.concerned_by(transition) {
            watcher.notify(transition, || Arc::clone(&deleted_event_record));
        }
    }

    /// Ends and removes every watcher. `revision` is the store's current revision.
    pub(crate) fn close(&mut self, revision: Revision) {
        let groups = std::mem::take(&mut self.groups);
        groups.into_values().flat_map(Group::into_values).for_each(|watcher| watcher.close(revision));
    }

    fn concerned_by(&self, Transition { before, record, .. }: &Transition) -> impl Iterator<Item = &Arc<Watcher>> {
        let mut keys = Vec::new();
        let mut look_up = |condition| {
            let with_and_without_namespace =
                [Some(record.key.namespace.as_str()), None].map(|it| self.key(it, condition));
            keys.extend(with_and_without_namespace.into_iter().filter(|key| self.groups.contains_key(key)));
        };
        if !self.groups.is_empty() {
            look_up(Condition::None);
            look_up(Condition::Name(&record.key.name));
            for version in before.iter().chain([record]) {
                version.node_name().map(Condition::Node).into_iter().for_each(&mut look_up);
                version.summary.labels.iter().for_each(|(key, value)| look_up(Condition::Label(key, value)));
            }
        }
        keys.sort_unstable();
        keys.dedup();
        keys.into_iter().filter_map(|key| self.groups.get(&key)).flat_map(Group::values)
    }

    fn keys_for(&self, filter: &Filter) -> Vec<u64> {
        Condition::of(filter).into_iter().map(|condition| self.key(filter.required_namespace(), condition)).collect()
    }

    fn key(&self, namespace: Option<&str>, condition: Condition) -> u64 {
        self.groups.hasher().hash_one((namespace, condition))
    }
}

#[cfg(test)]
mod tests {
    use coracle_api::ObjectKey;

    use super::*;
    use crate::record::{Record, Summary};

    fn record(app: &str) -> Arc<Record> {
        let labels = [("chart".to_owned(), "web".to_owned()), ("release".to_owned(), app.to_owned())].into();
        let summary = Summary { labels, ..Summary::default() };
        Arc::new(Record { key: ObjectKey::new("a", "x"), revision: Revision(2), body: Default::default(), summary })
    }

    #[test]
    fn a_change_visits_no_watcher_of_another_label_or_namespace() {
        let mut set = WatcherSet::default();
        let mut watchers = Vec::new();
        for number in 0..50 {
            let labels = format!("chart=web,release=r{number}").parse().unwrap();
            let fields = "metadata.name=x".parse().unwrap();
            let namespace = Some(format!("other{number}"));
            for filter in [Filter { labels, ..Filter::default() }, Filter { fields, namespace, ..Filter::default() }] {
                watchers.push(Watcher::new(filter, Revision(1), std::iter::empty(), usize::MAX));
            }
        }
        watchers.iter().for_each(|watcher| set.add(watcher));

        let relabelling = Transition { before: Some(record("r7")), record: record("r8"), deleted: false };
        assert_eq!(set.concerned_by(&relabelling).count(), 3, "the first watcher is grouped by the shared label");
        set.notify(&relabelling);
        let notified = (0..watchers.len()).filter(|at| watchers[*at].try_next().is_some());
        assert_eq!(Vec::from_iter(notified), [14, 16]);

        watchers.iter().for_each(|watcher| set.remove(watcher));
        assert!(set.groups.is_empty());
    }
}
