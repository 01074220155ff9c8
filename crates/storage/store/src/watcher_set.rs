//! A collection's watchers, grouped so that a change visits only those that it can concern.

use std::cell::LazyCell;
use std::sync::Arc;

use coracle_api::Revision;
use foldhash::HashMap;

use crate::filter::Filter;
use crate::history::Transition;
use crate::watcher::Watcher;

/// Watchers, keyed by their address in memory.
type Group = HashMap<usize, Arc<Watcher>>;

/// Each watcher is in exactly one group. It is grouped by the object name that its filter requires, or failing that
/// by the node, or failing that by the namespace.
#[derive(Default)]
pub(crate) struct WatcherSet {
    by_name: HashMap<String, Group>,
    by_node: HashMap<String, Group>,
    by_namespace: HashMap<String, Group>,
    /// All other watchers are in one group, whose key is the empty string.
    unindexed: HashMap<String, Group>,
}

impl WatcherSet {
    pub(crate) fn add(&mut self, watcher: &Arc<Watcher>) {
        let (groups, key) = self.groups_and_key(&watcher.filter);
        groups.entry(key.to_owned()).or_default().insert(Arc::as_ptr(watcher).addr(), watcher.clone());
    }

    pub(crate) fn remove(&mut self, watcher: &Arc<Watcher>) {
        let (groups, key) = self.groups_and_key(&watcher.filter);
        if let Some(group) = groups.get_mut(key) {
            group.remove(&Arc::as_ptr(watcher).addr());
            if group.is_empty() {
                groups.remove(key);
            }
        }
    }

    /// Shows the change to every watcher whose filter could match the object before or after it.
    pub(crate) fn notify(&self, transition: &Transition) {
        let Transition { before, record, .. } = transition;
        let previous_node =
            before.as_ref().and_then(|before| before.node_name()).filter(|node| record.node_name() != Some(node));
        let groups = [
            self.by_name.get(&record.key.name),
            record.node_name().and_then(|node| self.by_node.get(node)),
            previous_node.and_then(|node| self.by_node.get(node)),
            self.by_namespace.get(&record.key.namespace),
            self.unindexed.get(""),
        ];
        let deleted_event_record = LazyCell::new(|| transition.deleted_event_record());
        for watcher in groups.into_iter().flatten().flat_map(Group::values) {
            watcher.notify(transition, || Arc::clone(&deleted_event_record));
        }
    }

    /// Ends and removes every watcher. `revision` is the store's current revision.
    pub(crate) fn close(&mut self, revision: Revision) {
        let Self { by_name, by_node, by_namespace, unindexed } = std::mem::take(self);
        let groups = [by_name, by_node, by_namespace, unindexed].into_iter().flat_map(HashMap::into_values);
        groups.flat_map(Group::into_values).for_each(|watcher| watcher.close(revision));
    }

    /// Returns the map that holds the group for this filter, and the group's key in it.
    fn groups_and_key<'a>(&mut self, filter: &'a Filter) -> (&mut HashMap<String, Group>, &'a str) {
        match (filter.required_name(), filter.required_node_name(), filter.required_namespace()) {
            (Some(name), ..) => (&mut self.by_name, name),
            (None, Some(node), _) => (&mut self.by_node, node),
            (None, None, Some(namespace)) => (&mut self.by_namespace, namespace),
            (None, None, None) => (&mut self.unindexed, ""),
        }
    }
}
