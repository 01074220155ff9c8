//! Who owns whom. Each change returns the uids of the objects that need another look.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coracle_api::ResourceId;
use coracle_objects::{ObjectMeta, OwnerReference, View};

use super::verdict::{ORPHAN, is_waiting};
use crate::discovery::Kind;

/// A view of any kind.
pub(super) trait Described: Send + Sync {
    fn metadata(&self) -> &ObjectMeta;
}

impl<T: View> Described for T {
    fn metadata(&self) -> &ObjectMeta {
        self.meta()
    }
}

#[derive(Clone)]
pub(super) struct Node {
    pub(super) kind: Arc<Kind>,
    pub(super) object: Arc<dyn Described>,
}

impl Node {
    pub(super) fn meta(&self) -> &ObjectMeta {
        self.object.metadata()
    }

    /// It is the object that `reference` names, and a reason for `dependent` to stay.
    pub(super) fn supports(&self, dependent: &ObjectMeta, reference: &OwnerReference) -> bool {
        let meta = self.meta();
        (meta.name == reference.name && self.kind.name == reference.kind)
            && may_own(meta, dependent)
            && !is_waiting(meta)
    }
}

fn may_own(owner: &ObjectMeta, dependent: &ObjectMeta) -> bool {
    owner.namespace.is_empty() || owner.namespace == dependent.namespace
}

fn is_finalizing(meta: &ObjectMeta) -> bool {
    is_waiting(meta) || (meta.is_deleting() && meta.has_finalizer(ORPHAN))
}

#[derive(Default)]
pub(super) struct Graph {
    nodes: HashMap<String, Node>,
    /// By the uid that references name, whether or not such an object exists.
    owners: HashMap<String, Owned>,
}

#[derive(Default)]
struct Owned {
    dependents: HashSet<String>,
    /// The owner's kind, once the owner has left the graph.
    departed: Option<Arc<Kind>>,
}

impl Graph {
    pub(super) fn get(&self, uid: &str) -> Option<Node> {
        self.nodes.get(uid).cloned()
    }

    pub(super) fn departed(&self, uid: &str) -> Option<Arc<Kind>> {
        self.owners.get(uid)?.departed.clone()
    }

    pub(super) fn dependents<'a>(&'a self, owner: &'a ObjectMeta) -> impl Iterator<Item = &'a Node> {
        self.naming(&owner.uid).filter_map(|uid| self.nodes.get(uid)).filter(|node| may_own(owner, node.meta()))
    }

    /// A foreground deletion of `owner` has a dependent to wait for.
    pub(super) fn is_blocked(&self, owner: &ObjectMeta) -> bool {
        let blocks =
            |reference: &OwnerReference| reference.uid == owner.uid && reference.block_owner_deletion == Some(true);
        self.dependents(owner)
            .map(Node::meta)
            .any(|meta| meta.uid != owner.uid && meta.owner_references.iter().any(blocks))
    }

    /// The objects that name an owner which is not in the graph.
    pub(super) fn unsupported(&self) -> Vec<String> {
        self.owners
            .keys()
            .filter(|uid| !self.nodes.contains_key(*uid))
            .flat_map(|uid| self.naming(uid))
            .cloned()
            .collect()
    }

    pub(super) fn put(&mut self, node: Node) -> Vec<String> {
        let meta = node.meta();
        let before = self.nodes.insert(meta.uid.clone(), node.clone());
        let before = before.as_ref().map(Node::meta);
        let mut affected = Vec::new();
        if before.is_none_or(|before| before.owner_references != meta.owner_references) {
            for owner in &meta.owner_references {
                self.owners.entry(owner.uid.clone()).or_default().dependents.insert(meta.uid.clone());
            }
            affected.extend(before.map(|before| self.unlink(before, &meta.owner_references)).unwrap_or_default());
        }
        if is_waiting(meta) && !before.is_some_and(is_waiting) {
            affected.extend(self.naming(&meta.uid).cloned());
        }
        let is_supported =
            |owner: &OwnerReference| self.nodes.get(&owner.uid).is_some_and(|node| node.supports(meta, owner));
        if is_finalizing(meta) || !(meta.is_deleting() || meta.owner_references.iter().all(is_supported)) {
            affected.push(meta.uid.clone());
        }
        affected
    }

    pub(super) fn remove(&mut self, uid: &str) -> Vec<String> {
        let Some(node) = self.nodes.remove(uid) else { return Vec::new() };
        let mut affected = self.unlink(node.meta(), &[]);
        if let Some(owned) = self.owners.get_mut(uid) {
            owned.departed = Some(node.kind);
            affected.extend(owned.dependents.iter().cloned());
        }
        affected
    }

    /// Removes the objects of a resource that is no longer watched.
    pub(super) fn forget(&mut self, resource: &ResourceId) -> Vec<String> {
        let nodes = self.nodes.values().filter(|node| node.kind.resource == *resource);
        let uids: Vec<String> = nodes.map(|node| node.meta().uid.clone()).collect();
        uids.iter().flat_map(|uid| self.remove(uid)).collect()
    }

    fn naming(&self, owner: &str) -> impl Iterator<Item = &String> {
        self.owners.get(owner).into_iter().flat_map(|owned| &owned.dependents)
    }

    /// Drops the references of `before` that are not `kept`, and returns the owners that may be waiting for that.
    fn unlink(&mut self, before: &ObjectMeta, kept: &[OwnerReference]) -> Vec<String> {
        let uids = || before.owner_references.iter().map(|owner| &owner.uid);
        for uid in uids().filter(|uid| kept.iter().all(|owner| owner.uid != **uid)) {
            if self
                .owners
                .get_mut(uid)
                .is_some_and(|owned| owned.dependents.remove(&before.uid) && owned.dependents.is_empty())
            {
                self.owners.remove(uid);
            }
        }
        uids().filter(|uid| self.nodes.get(*uid).is_some_and(|owner| is_finalizing(owner.meta()))).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixture::{at, view};

    fn node(name: &str, metadata: Value) -> Node {
        let resource = ResourceId::of("", "v1", "secrets");
        let kind =
            Kind { resource, name: "Secret".into(), namespaced: true, is_collectable: true, deletes_collections: true };
        let object: coracle_objects::PartialObjectMetadata =
            view(json!({"metadata": {"name": name, "uid": name, "namespace": "a"}}), json!({"metadata": metadata}));
        Node { kind: Arc::new(kind), object: Arc::new(object) }
    }

    fn child(namespace: &str, blocks: bool) -> Node {
        let owner = json!({"kind": "Secret", "name": "owner", "uid": "owner", "blockOwnerDeletion": blocks});
        node("child", json!({"namespace": namespace, "ownerReferences": [owner]}))
    }

    #[test]
    fn only_a_dependent_without_support_needs_a_look() {
        let mut graph = Graph::default();
        assert!(graph.put(node("owner", json!({}))).is_empty());
        assert!(graph.put(child("a", false)).is_empty());
        assert_eq!(graph.put(child("elsewhere", false)), ["child"]);
        assert_eq!(graph.remove("owner"), ["child"]);
        assert_eq!(graph.unsupported(), ["child"]);
        assert!(graph.departed("owner").is_some());
        graph.remove("child");
        assert!(graph.owners.is_empty());
    }

    #[test]
    fn a_waiting_owner_wakes_its_dependents_and_is_woken_when_they_let_go() {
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
