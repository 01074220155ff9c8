//! The scheduler's copy of the cluster. It keeps running totals, so that a decision need not visit every pod.

mod devices;
mod groups;
mod node_info;
mod pod_classes;
mod storage;
mod topology;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use coracle_api::{Labels, ObjectKey, Profile};
use coracle_objects::{Node, View};
use foldhash::HashMap;

pub(crate) use self::devices::{Allocation, ClaimChange, ClaimWrite, DeviceInfo, Devices, Holding, SliceInfo};
pub(crate) use self::groups::Groups;
pub(crate) use self::node_info::{NodeId, NodeInfo, PodInfo};
pub(crate) use self::pod_classes::{
    IndexKey, PodClasses, keys_of_affinity_terms, keys_of_pod, keys_of_selector, reads_replica_labels,
};
pub(crate) use self::storage::{AssumedBinding, Storage};
pub(crate) use self::topology::DomainCounts;
use self::topology::Topology;

/// This bounds the memory that pods can tie up by naming many different topology keys.
const MAX_CACHED_TOPOLOGIES: usize = 64;

/// How far the change of a node reaches.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeChange {
    Local,
    /// The node may have left a topology domain, or brought pods into one.
    Topology,
}

#[derive(Default)]
pub(crate) struct Cluster {
    /// The nodes by id. This includes nodes that do not exist but that pods still name.
    node_infos: Vec<NodeInfo>,
    ids: HashMap<String, NodeId>,
    free_ids: Vec<NodeId>,
    /// The nodes that exist, shuffled by a hash of the name, so that a search which stops early still sees every zone.
    order: Vec<(u64, NodeId)>,
    /// The pods that are bound to a node, or assumed to be.
    placed: HashMap<ObjectKey, (NodeId, Arc<PodInfo>)>,
    nominated: HashMap<ObjectKey, NodeId>,
    /// Each node, under the generation at which it last changed or gained room.
    changed: BTreeMap<u64, NodeId>,
    generation: u64,
    restricted_nodes: usize,
    topologies: RefCell<HashMap<String, Arc<Topology>>>,
    pub(crate) pod_classes: PodClasses,
    pub(crate) groups: Groups,
    pub(crate) storage: Storage,
    pub(crate) devices: Devices,
    pub(crate) namespaces: HashMap<String, Labels>,
    pub(crate) profile: Profile,
}

/// Returns a hash that is the same in every run, so that scheduling is repeatable.
pub(crate) fn stable_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Cluster {
    pub(crate) fn node_count(&self) -> usize {
        self.order.len()
    }

    /// Returns whether any node is cordoned or has a taint. If none does, the rules for those need not look at each.
    pub(crate) fn has_restricted_nodes(&self) -> bool {
        self.restricted_nodes > 0
    }

    pub(crate) fn node_info(&self, id: NodeId) -> &NodeInfo {
        &self.node_infos[id]
    }

    /// Returns the node with this name, if it exists.
    pub(crate) fn named(&self, name: &str) -> Option<&NodeInfo> {
        self.ids.get(name).map(|id| self.node_info(*id)).filter(|node_info| node_info.exists)
    }

    /// Returns every node once, beginning at position `start` and wrapping around.
    pub(crate) fn nodes_from(&self, start: usize) -> impl Iterator<Item = &NodeInfo> {
        let (before, after) = self.order.split_at(start % self.order.len().max(1));
        after.iter().chain(before).map(|(_, id)| self.node_info(*id))
    }

    /// Returns a count of zero for each value of the node label `key`.
    pub(crate) fn empty_domain_counts(&self, key: &str) -> DomainCounts {
        DomainCounts::new(self.topology(key))
    }

    /// Returns a predicate that tells whether a node has all these labels.
    pub(crate) fn labelled(&self, labels: &Labels) -> impl Fn(&NodeInfo) -> bool + use<> {
        let domain = |(key, value): (&String, &String)| {
            let topology = self.topology(key);
            Some((topology.number(value)?, topology))
        };
        let wanted: Option<Vec<_>> = labels.iter().map(domain).collect();
        move |node_info| {
            wanted.as_ref().is_some_and(|all| all.iter().all(|(number, of)| of.domain(node_info.id) == Some(*number)))
        }
    }

    fn topology(&self, key: &str) -> Arc<Topology> {
        let mut known = self.topologies.borrow_mut();
        if let Some(topology) = known.get(key) {
            return topology.clone();
        }
        if known.len() >= MAX_CACHED_TOPOLOGIES {
            known.clear();
        }
        known.entry(key.to_owned()).or_insert(Arc::new(Topology::of(key, &self.node_infos))).clone()
    }

    /// Adds, updates or removes a node. Returns `None` if nothing that a rule reads has changed.
    pub(crate) fn set_node(&mut self, name: &str, node: Option<Arc<Node>>) -> Option<NodeChange> {
        let id = self.id_for(name);
        let node_info = &mut self.node_infos[id];
        let place = (stable_hash(name), id);
        match (self.order.binary_search(&place), &node) {
            (Err(at), Some(_)) => self.order.insert(at, place),
            (Ok(at), None) => _ = self.order.remove(at),
            _ => {}
        }
        self.restricted_nodes -= usize::from(node_info.is_restricted());
        let existed = std::mem::replace(&mut node_info.exists, node.is_some());
        let node = node.unwrap_or_else(|| node_info.node.clone());
        let old = node_info.set_node(node.clone());
        self.restricted_nodes += usize::from(node_info.is_restricted());
        let relabelled = existed != node_info.exists || old.metadata.labels != node.metadata.labels;
        let moves_pods = relabelled && (existed || node_info.usage.amounts.pods > 0);
        if relabelled {
            self.topologies.get_mut().retain(|key, topology| {
                Arc::make_mut(topology).set_node(key, node_info);
                !topology.is_wasteful()
            });
        }
        let has_changed = relabelled
            || (old.spec.unschedulable, &old.spec.taints) != (node.spec.unschedulable, &node.spec.taints)
            || old.status.allocatable != node.status.allocatable
            || old.status.declared_features != node.status.declared_features;
        if has_changed {
            self.record_change(id);
        }
        self.forget_if_unused(id);
        has_changed.then_some(if moves_pods { NodeChange::Topology } else { NodeChange::Local })
    }

    /// Counts a pod on a node. Returns the earlier version of the pod that this replaces, with its node.
    pub(crate) fn place(&mut self, pod_info: Arc<PodInfo>, node: &str) -> Option<(NodeId, Arc<PodInfo>)> {
        let id = self.id_for(node);
        self.node_infos[id].add(pod_info.clone());
        self.pod_classes.add(&pod_info.pod, id);
        self.storage.count_user(&pod_info.pod, 1);
        let before = self.placed.insert(pod_info.pod.key(), (id, pod_info.clone()))?;
        self.subtract_pod(before.0, &before.1);
        if before.0 != id || before.1.usage != pod_info.usage {
            self.record_change(before.0);
        }
        self.forget_if_unused(before.0);
        Some(before)
    }

    pub(crate) fn remove(&mut self, pod: &ObjectKey) -> Option<Arc<PodInfo>> {
        let (id, pod_info) = self.placed.remove(pod)?;
        self.subtract_pod(id, &pod_info);
        self.record_change(id);
        self.forget_if_unused(id);
        Some(pod_info)
    }

    /// Reserves room on a node for a pod that cannot be bound yet.
    pub(crate) fn nominate(&mut self, pod_info: Arc<PodInfo>, node: &str) {
        let id = self.id_for(node);
        self.nominated.insert(pod_info.pod.key(), id);
        self.node_infos[id].nominated_pods.push(pod_info);
    }

    #[cfg(test)]
    pub(crate) fn is_placed(&self, pod: &ObjectKey) -> bool {
        self.placed.contains_key(pod)
    }

    pub(crate) fn has_nominated_pods(&self) -> bool {
        !self.nominated.is_empty()
    }

    pub(crate) fn nomination(&self, pod: &ObjectKey) -> Option<&NodeInfo> {
        self.nominated.get(pod).map(|id| self.node_info(*id))
    }

    /// Gives up the room that is reserved for a pod, and returns the name of that node.
    pub(crate) fn clear_nomination(&mut self, pod: &ObjectKey) -> Option<String> {
        let id = self.nominated.remove(pod)?;
        self.node_infos[id].nominated_pods.retain(|each| each.pod.key() != *pod);
        let name = self.node_info(id).name().to_owned();
        self.record_change(id);
        self.forget_if_unused(id);
        Some(name)
    }

    /// Returns a number that rises whenever a node changes or gains room.
    pub(crate) fn generation(&self) -> u64 {
        self.generation
    }

    pub(crate) fn nodes_changed_after(&self, generation: u64) -> impl Iterator<Item = &NodeInfo> {
        self.changed.range(generation + 1..).rev().map(|(_, id)| self.node_info(*id)).filter(|it| it.exists)
    }

    fn subtract_pod(&mut self, id: NodeId, pod_info: &Arc<PodInfo>) {
        self.node_infos[id].remove(pod_info);
        self.pod_classes.remove(&pod_info.pod, id);
        self.storage.count_user(&pod_info.pod, -1);
    }

    pub(crate) fn record_change(&mut self, id: NodeId) {
        self.generation += 1;
        self.changed.remove(&std::mem::replace(&mut self.node_infos[id].changed_at, self.generation));
        self.changed.insert(self.generation, id);
    }

    fn id_for(&mut self, name: &str) -> NodeId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        let id = self.free_ids.pop().unwrap_or(self.node_infos.len());
        match self.node_infos.get_mut(id) {
            Some(spare) => *spare = NodeInfo::placeholder(id, name),
            None => self.node_infos.push(NodeInfo::placeholder(id, name)),
        }
        self.ids.insert(name.to_owned(), id);
        id
    }

    fn forget_if_unused(&mut self, id: NodeId) {
        let node_info = &self.node_infos[id];
        if !node_info.exists && node_info.usage.amounts.pods == 0 && node_info.nominated_pods.is_empty() {
            self.changed.remove(&node_info.changed_at);
            self.ids.remove(node_info.name());
            self.free_ids.push(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{node, pod};

    #[test]
    fn pods_count_against_a_node_that_comes_goes_and_returns() {
        let mut cluster = Cluster::default();
        cluster.place(pod("p").cpu("1").pod_info(), "a");
        assert_eq!(cluster.node_count(), 0);
        for present in [true, false, true] {
            assert!(cluster.set_node("a", present.then(|| node("a").build())).is_some());
            assert_eq!(cluster.named("a").map(|node_info| node_info.usage.amounts.cpu), present.then_some(1000));
        }
        assert!(cluster.set_node("a", Some(node("a").build())).is_none(), "a heartbeat changes nothing");

        cluster.set_node("a", None);
        cluster.remove(&ObjectKey::new("default", "p"));
        assert!(cluster.ids.is_empty() && cluster.changed.is_empty());
    }
}
