//! Records what has changed since each owner was last reconciled. An owner is any object that is computed from many
//! others, its members.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::WorkQueue;
use coracle_objects::ObjectMeta;
use parking_lot::Mutex;

#[derive(Default)]
struct Changes {
    owner: ObjectKey,
    members: BTreeSet<String>,
    nodes: BTreeSet<String>,
}

/// The names that changed, by the uid of each owner whose log is open. Clones share them.
///
/// Each change also queues the owner. If another handler queued it first, its reconcile could miss the change.
#[derive(Clone)]
pub(crate) struct ChangeLog {
    by_owner: Arc<Mutex<HashMap<String, Changes>>>,
    queue: WorkQueue,
}

impl ChangeLog {
    pub(super) fn new(queue: WorkQueue) -> Self {
        Self { by_owner: Arc::default(), queue }
    }

    /// Begins an owner's log. Call it before reading the caches, so that no change falls between the two.
    pub(super) fn open(&self, owner: &ObjectMeta) {
        self.by_owner.lock().insert(owner.uid.clone(), Changes { owner: owner.key(), ..Changes::default() });
    }

    pub(super) fn close(&self, owner_uid: &str) {
        self.by_owner.lock().remove(owner_uid);
    }

    /// Makes the owner's next reconcile look at this member again.
    pub(crate) fn record_member(&self, owner_uid: &str, member: &str) {
        if let Some(changes) = self.by_owner.lock().get_mut(owner_uid) {
            changes.members.insert(member.to_owned());
            self.queue.add(changes.owner.clone());
        }
    }

    /// Like [`Self::record_member`], for a change that is no reason to reconcile the owner.
    pub(crate) fn record_member_without_queuing(&self, owner_uid: &str, member: &str) {
        self.by_owner
            .lock()
            .get_mut(owner_uid)
            .into_iter()
            .for_each(|changes| _ = changes.members.insert(member.to_owned()));
    }

    /// Makes every owner's next reconcile look at this node again.
    pub(crate) fn record_node(&self, node: &str) {
        for changes in self.by_owner.lock().values_mut() {
            changes.nodes.insert(node.to_owned());
            self.queue.add(changes.owner.clone());
        }
    }

    pub(crate) fn take_members(&self, owner_uid: &str) -> BTreeSet<String> {
        self.by_owner.lock().get_mut(owner_uid).map(|changes| std::mem::take(&mut changes.members)).unwrap_or_default()
    }

    pub(crate) fn take_nodes(&self, owner_uid: &str) -> BTreeSet<String> {
        self.by_owner.lock().get_mut(owner_uid).map(|changes| std::mem::take(&mut changes.nodes)).unwrap_or_default()
    }
}
