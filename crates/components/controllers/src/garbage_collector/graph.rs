//! The graph of owners and dependents. Each change returns the uids of the objects that must be reconciled.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coracle_api::ResourceId;
use coracle_client::SharedObject;
use coracle_objects::{ObjectMeta, OwnerReference};

use super::decision::{ORPHAN, is_deleting_dependents};
use crate::discovery::ServedKind;

#[derive(Clone)]
pub(super) struct Node {
    pub(super) kind: Arc<ServedKind>,
    pub(super) object: SharedObject,
}

impl Node {
    pub(super) fn meta(&self) -> &ObjectMeta {
        self.object.metadata()
    }

    /// Returns whether this is the object that `reference` names, and a reason to keep `dependent`.
    pub(super) fn is_live_owner_of(&self, dependent: &ObjectMeta, reference: &OwnerReference) -> bool {
        let meta = self.meta();
        (meta.name == reference.name && self.kind.name == reference.kind)
            && may_own(meta, dependent)
            && !is_deleting_dependents(meta)
    }
}

fn may_own(owner: &ObjectMeta, dependent: &ObjectMeta) -> bool {
    owner.namespace.is_empty() || owner.namespace == dependent.namespace
}

fn is_finalizing(meta: &ObjectMeta) -> bool {
    is_deleting_dependents(meta) || (meta.is_deleting() && meta.has_finalizer(ORPHAN))
}

#[derive(Default)]
pub(super) struct Graph {
    nodes: HashMap<String, Node>,
    /// The dependents of each uid that an owner reference names, whether or not such an object exists.
    owners: HashMap<String, OwnerEntry>,
    /// The keys of `owners` that are not among `nodes`.
    missing_owners: HashSet<String>,
    /// How many nodes each resource has.
    sizes: HashMap<ResourceId, usize>,
}

#[derive(Default)]
struct OwnerEntry {
    dependents: HashSet<String>,
    /// The owner's kind, once the owner has left the graph.
    deleted_kind: Option<Arc<ServedKind>>,
}

impl Graph {
    pub(super) fn get(&self, uid: &str) -> Option<Node> {
        self.nodes.get(uid).cloned()
    }

    pub(super) fn deleted_kind(&self, uid: &str) -> Option<Arc<ServedKind>> {
        self.owners.get(uid)?.deleted_kind.clone()
    }

    pub(super) fn dependents<'a>(&'a self, owner: &'a ObjectMeta) -> impl Iterator<Item = &'a Node> {
        self.dependent_uids(&owner.uid).filter_map(|uid| self.nodes.get(uid)).filter(|node| may_own(owner, node.meta()))
    }

    /// Returns whether a foreground deletion of `owner` still has a dependent to wait for.
    pub(super) fn is_blocked(&self, owner: &ObjectMeta) -> bool {
        let blocks =
            |reference: &OwnerReference| reference.uid == owner.uid && reference.block_owner_deletion == Some(true);
        self.dependents(owner)
            .map(Node::meta)
            .any(|meta| meta.uid != owner.uid && meta.owner_references.iter().any(blocks))
    }

    /// Returns the uids of the objects that name an owner which is not in the graph.
    pub(super) fn with_missing_owners(&self) -> Vec<String> {
        self.missing_owners.iter().flat_map(|uid| self.dependent_uids(uid)).cloned().collect()
    }

    pub(super) fn put(&mut self, node: Node) -> Vec<String> {
        let meta = node.meta();
        let before = self.nodes.insert(meta.uid.clone(), node.clone());
        if before.as_ref().is_none_or(|before| before.kind.resource != node.kind.resource) {
            before.iter().for_each(|before| self.uncount(before));
            *self.sizes.entry(node.kind.resource.clone()).or_default() += 1;
            self.missing_owners.remove(&meta.uid);
        }
        let before = before.as_ref().map(Node::meta);
        let mut affected = Vec::new();
        if before.is_none_or(|before| before.owner_references != meta.owner_references) {
            for owner in &meta.owner_references {
                self.owners.entry(owner.uid.clone()).or_default().dependents.insert(meta.uid.clone());
                if !self.nodes.contains_key(&owner.uid) {
                    self.missing_owners.insert(owner.uid.clone());
                }
            }
            affected.extend(before.map(|before| self.unlink(before, &meta.owner_references)).unwrap_or_default());
        }
        if is_deleting_dependents(meta) && !before.is_some_and(is_deleting_dependents) {
            affected.extend(self.dependent_uids(&meta.uid).cloned());
        }
        let has_live_owner =
            |owner: &OwnerReference| self.nodes.get(&owner.uid).is_some_and(|node| node.is_live_owner_of(meta, owner));
        if is_finalizing(meta) || !(meta.is_deleting() || meta.owner_references.iter().all(has_live_owner)) {
            affected.push(meta.uid.clone());
        }
        affected
    }

    pub(super) fn remove(&mut self, uid: &str) -> Vec<String> {
        let Some(node) = self.nodes.remove(uid) else { return Vec::new() };
        self.uncount(&node);
        let mut affected = self.unlink(node.meta(), &[]);
        if let Some(owned) = self.owners.get_mut(uid) {
            owned.deleted_kind = Some(node.kind);
            self.missing_owners.insert(uid.to_owned());
            affected.extend(owned.dependents.iter().cloned());
        }
        affected
    }

    /// Removes the objects of a resource that is no longer watched.
    pub(super) fn forget(&mut self, resource: &ResourceId) -> Vec<String> {
        let nodes = self.nodes.values().filter(|node| node.kind.resource == *resource);
        // The objects are usually deleted before their definition, and then no node is visited.
        let size = self.sizes.remove(resource).unwrap_or(0);
        let uids: Vec<String> = nodes.take(size).map(|node| node.meta().uid.clone()).collect();
        uids.iter().flat_map(|uid| self.remove(uid)).collect()
    }

    fn uncount(&mut self, node: &Node) {
        if let Some(size) = self.sizes.get_mut(&node.kind.resource) {
            *size -= 1;
        }
    }

    fn dependent_uids(&self, owner: &str) -> impl Iterator<Item = &String> {
        self.owners.get(owner).into_iter().flat_map(|owned| &owned.dependents)
    }

    /// Drops the references of `before` that are not in `kept`. Returns the owners whose deletion may be waiting for
    /// that.
    fn unlink(&mut self, before: &ObjectMeta, kept: &[OwnerReference]) -> Vec<String> {
        let uids = || before.owner_references.iter().map(|owner| &owner.uid);
        for uid in uids().filter(|uid| kept.iter().all(|owner| owner.uid != **uid)) {
            if self
                .owners
                .get_mut(uid)
                .is_some_and(|owned| owned.dependents.remove(&before.uid) && owned.dependents.is_empty())
            {
                self.owners.remove(uid);
                self.missing_owners.remove(uid);
            }
        }
        uids().filter(|uid| self.nodes.get(*uid).is_some_and(|owner| is_finalizing(owner.meta()))).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, view};

    fn node(name: &str, metadata: Value) -> Node {
        let resource = ResourceId::of("", "v1", "secrets");
        let kind = ServedKind {
            resource,
            name: "Secret".into(),
            namespaced: true,
            is_collectable: true,
            deletes_collections: true,
        };
        let object: coracle_objects::PartialObjectMetadata =
            view(json!({"metadata": {"name": name, "uid": name, "namespace": "a"}}), json!({"metadata": metadata}));
        Node { kind: Arc::new(kind), object: Arc::new(object) }
    }

    fn child(namespace: &str, blocks: bool) -> Node {
        let owner = json!({"kind": "Secret", "name": "owner", "uid": "owner", "blockOwnerDeletion": blocks});
        node("child", json!({"namespace": namespace, "ownerReferences": [owner]}))
    }

    #[test]
    fn only_a_dependent_without_a_live_owner_is_queued() {
        let mut graph = Graph::default();
        assert!(graph.put(node("owner", json!({}))).is_empty());
        assert!(graph.put(child("a", false)).is_empty());
        assert_eq!(graph.put(child("elsewhere", false)), ["child"]);
        assert_eq!(graph.remove("owner"), ["child"]);
        assert_eq!(graph.with_missing_owners(), ["child"]);
        assert!(graph.deleted_kind("owner").is_some());
        graph.remove("child");
        assert!(graph.owners.is_empty() && graph.missing_owners.is_empty());
    }

    #[test]
    fn an_owner_is_missing_until_it_is_seen_and_again_once_its_resource_is_forgotten() {
        let mut graph = Graph::default();
        graph.put(child("a", false));
        assert_eq!(graph.with_missing_owners(), ["child"]);
        let mut owner = node("owner", json!({}));
        let resource = ResourceId::of("example.com", "v1", "secrets");
        Arc::make_mut(&mut owner.kind).resource = resource.clone();
        graph.put(owner);
        assert!(graph.with_missing_owners().is_empty());
        assert_eq!(graph.forget(&resource), ["child"]);
        assert_eq!(graph.with_missing_owners(), ["child"]);
    }

    #[test]
    fn a_foreground_deletion_queues_the_dependents_and_their_changes_queue_the_owner() {
        let mut graph = Graph::default();
        let owner = node("owner", json!({"deletionTimestamp": at(0), "finalizers": ["foregroundDeletion"]}));
        graph.put(child("a", true));
        assert_eq!(graph.put(owner.clone()), ["child", "owner"]);
        assert!(graph.is_blocked(owner.meta()));
        assert_eq!(graph.put(child("a", false)), ["owner", "child"]);
        assert!(!graph.is_blocked(owner.meta()));
        graph.put(child("elsewhere", true));
        assert!(!graph.is_blocked(owner.meta()));
    }
}
