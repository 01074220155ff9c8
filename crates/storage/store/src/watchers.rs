//! A collection's watchers, grouped so that a change visits only those that it can concern.

use std::cell::LazyCell;
use std::sync::Arc;

use coracle_api::Revision;
use foldhash::HashMap;

use crate::Filter;
use crate::history::Transition;
use crate::watch::Mailbox;

/// Mailboxes by their address.
type Group = HashMap<usize, Arc<Mailbox>>;

/// Each watcher is in one group: that of the narrowest thing its filter pins.
#[derive(Default)]
pub(crate) struct Watchers {
    by_name: HashMap<String, Group>,
    by_node: HashMap<String, Group>,
    by_namespace: HashMap<String, Group>,
    /// Holds one group, under the empty string.
    unpinned: HashMap<String, Group>,
}

impl Watchers {
    pub(crate) fn add(&mut self, mailbox: &Arc<Mailbox>) {
        let (groups, value) = self.place_of(&mailbox.filter);
        groups.entry(value.to_owned()).or_default().insert(Arc::as_ptr(mailbox).addr(), mailbox.clone());
    }

    pub(crate) fn remove(&mut self, mailbox: &Arc<Mailbox>) {
        let (groups, value) = self.place_of(&mailbox.filter);
        if let Some(group) = groups.get_mut(value) {
            group.remove(&Arc::as_ptr(mailbox).addr());
            if group.is_empty() {
                groups.remove(value);
            }
        }
    }

    pub(crate) fn notify(&self, transition: &Transition) {
        let Transition { before, record, .. } = transition;
        let left_node = before.as_ref().and_then(|before| before.node()).filter(|node| record.node() != Some(node));
        let groups = [
            self.by_name.get(&record.key.name),
            record.node().and_then(|node| self.by_node.get(node)),
            left_node.and_then(|node| self.by_node.get(node)),
            self.by_namespace.get(&record.key.namespace),
            self.unpinned.get(""),
        ];
        let departed = LazyCell::new(|| transition.departed());
        for mailbox in groups.into_iter().flatten().flat_map(Group::values) {
            mailbox.offer(transition, || Arc::clone(&departed));
        }
    }

    pub(crate) fn close(&mut self, revision: Revision) {
        let Self { by_name, by_node, by_namespace, unpinned } = std::mem::take(self);
        let groups = [by_name, by_node, by_namespace, unpinned].into_iter().flat_map(HashMap::into_values);
        groups.flat_map(Group::into_values).for_each(|mailbox| mailbox.close(revision));
    }

    fn place_of<'a>(&mut self, filter: &'a Filter) -> (&mut HashMap<String, Group>, &'a str) {
        match (filter.pinned_name(), filter.pinned_node(), filter.pinned_namespace()) {
            (Some(name), ..) => (&mut self.by_name, name),
            (None, Some(node), _) => (&mut self.by_node, node),
            (None, None, Some(namespace)) => (&mut self.by_namespace, namespace),
            (None, None, None) => (&mut self.unpinned, ""),
        }
    }
}
