//! The cluster as the scheduler sees it, with the totals that spare a decision from visiting every pod.

mod cohorts;
mod groups;
mod host;
mod storage;
mod topology;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use coracle_api::{Labels, ObjectKey};
use coracle_objects::{Node, View};
use foldhash::HashMap;

pub(crate) use self::cohorts::Cohorts;
pub(crate) use self::groups::Groups;
pub(crate) use self::host::{Host, HostId, Tenant};
pub(crate) use self::storage::{Pledge, Storage};
pub(crate) use self::topology::Tally;
use self::topology::Topology;

/// Bounds the memory that pods can tie up by naming many topology keys.
const REMEMBERED_TOPOLOGIES: usize = 64;

#[derive(Default)]
pub(crate) struct Cluster {
    /// By id. Includes nodes that do not exist but that pods still name.
    hosts: Vec<Host>,
    ids: HashMap<String, HostId>,
    spare_ids: Vec<HostId>,
    /// The nodes that exist, shuffled by a hash of the name so that any stretch of them mixes the zones.
    order: Vec<(u64, HostId)>,
    placed: HashMap<ObjectKey, (HostId, Arc<Tenant>)>,
    nominated: HashMap<ObjectKey, HostId>,
    /// Each host, under the moment when it last gained room.
    vacated: BTreeMap<u64, HostId>,
    moment: u64,
    topologies: RefCell<HashMap<String, Arc<Topology>>>,
    pub(crate) cohorts: Cohorts,
    pub(crate) groups: Groups,
    pub(crate) storage: Storage,
    pub(crate) namespaces: HashMap<String, Labels>,
}

/// The same in every run.
fn stable_hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

impl Cluster {
    pub(crate) fn node_count(&self) -> usize {
        self.order.len()
    }

    pub(crate) fn host(&self, id: HostId) -> &Host {
        &self.hosts[id]
    }

    pub(crate) fn named(&self, name: &str) -> Option<&Host> {
        self.ids.get(name).map(|id| self.host(*id)).filter(|host| host.exists)
    }

    /// Every node once, beginning `start` places in.
    pub(crate) fn hosts_from(&self, start: usize) -> impl Iterator<Item = &Host> {
        let (before, after) = self.order.split_at(start % self.order.len().max(1));
        after.iter().chain(before).map(|(_, id)| self.host(*id))
    }

    /// A count of zero for each value of a node label.
    pub(crate) fn tally(&self, key: &str) -> Tally {
        Tally::new(self.topology(key))
    }

    /// Tells whether a node has all of these labels.
    pub(crate) fn labelled(&self, labels: &Labels) -> impl Fn(&Host) -> bool + use<> {
        let domain = |(key, value): (&String, &String)| {
            let topology = self.topology(key);
            Some((topology.number(value)?, topology))
        };
        let wanted: Option<Vec<_>> = labels.iter().map(domain).collect();
        move |host| {
            wanted.as_ref().is_some_and(|all| all.iter().all(|(number, of)| of.domain(host.id) == Some(*number)))
        }
    }

    fn topology(&self, key: &str) -> Arc<Topology> {
        let mut known = self.topologies.borrow_mut();
        if let Some(topology) = known.get(key) {
            return topology.clone();
        }
        if known.len() >= REMEMBERED_TOPOLOGIES {
            known.clear();
        }
        known.entry(key.to_owned()).or_insert(Arc::new(Topology::of(key, &self.hosts))).clone()
    }

    /// Returns whether anything that a rule reads has changed.
    pub(crate) fn set_node(&mut self, name: &str, node: Option<Arc<Node>>) -> bool {
        let id = self.id_for(name);
        let (host, place) = (&mut self.hosts[id], (stable_hash(name), id));
        match (self.order.binary_search(&place), &node) {
            (Err(at), Some(_)) => self.order.insert(at, place),
            (Ok(at), None) => _ = self.order.remove(at),
            _ => {}
        }
        let existed = std::mem::replace(&mut host.exists, node.is_some());
        let node = node.unwrap_or_else(|| host.node.clone());
        let old = host.set_node(node.clone());
        let relabelled = existed != host.exists || old.metadata.labels != node.metadata.labels;
        if relabelled {
            self.topologies.get_mut().clear();
        }
        self.forget_if_unused(id);
        relabelled
            || (old.spec.unschedulable, &old.spec.taints) != (node.spec.unschedulable, &node.spec.taints)
            || old.status.allocatable != node.status.allocatable
    }

    /// Counts a pod against a node, in place of what was counted for it before, which is returned with its node.
    pub(crate) fn place(&mut self, tenant: Arc<Tenant>, node: &str) -> Option<(HostId, Arc<Tenant>)> {
        let id = self.id_for(node);
        self.hosts[id].add(tenant.clone());
        self.cohorts.add(&tenant.pod, id);
        self.storage.count_user(&tenant.pod, 1);
        let before = self.placed.insert(tenant.pod.key(), (id, tenant.clone()))?;
        self.discount(before.0, &before.1);
        if before.0 != id || before.1.usage != tenant.usage {
            self.note_room(before.0);
        }
        self.forget_if_unused(before.0);
        Some(before)
    }

    pub(crate) fn remove(&mut self, pod: &ObjectKey) -> Option<Arc<Tenant>> {
        let (id, tenant) = self.placed.remove(pod)?;
        self.discount(id, &tenant);
        self.note_room(id);
        self.forget_if_unused(id);
        Some(tenant)
    }

    /// Holds room on a node for a pod that cannot be bound yet.
    pub(crate) fn nominate(&mut self, tenant: Arc<Tenant>, node: &str) {
        let id = self.id_for(node);
        self.nominated.insert(tenant.pod.key(), id);
        self.hosts[id].nominees.push(tenant);
    }

    pub(crate) fn has_nominees(&self) -> bool {
        !self.nominated.is_empty()
    }

    pub(crate) fn nomination(&self, pod: &ObjectKey) -> Option<&Host> {
        self.nominated.get(pod).map(|id| self.host(*id))
    }

    /// Gives up the room held for a pod, and returns the name of the node.
    pub(crate) fn withdraw(&mut self, pod: &ObjectKey) -> Option<String> {
        let id = self.nominated.remove(pod)?;
        self.hosts[id].nominees.retain(|each| each.pod.key() != *pod);
        let name = self.host(id).name().to_owned();
        self.note_room(id);
        self.forget_if_unused(id);
        Some(name)
    }

    /// Rises whenever a node gains room.
    pub(crate) fn moment(&self) -> u64 {
        self.moment
    }

    pub(crate) fn vacated_after(&self, moment: u64) -> impl Iterator<Item = &Host> {
        self.vacated.range(moment + 1..).map(|(_, id)| self.host(*id))
    }

    fn discount(&mut self, id: HostId, tenant: &Arc<Tenant>) {
        self.hosts[id].remove(tenant);
        self.cohorts.remove(&tenant.pod, id);
        self.storage.count_user(&tenant.pod, -1);
    }

    fn note_room(&mut self, id: HostId) {
        self.moment += 1;
        self.vacated.remove(&std::mem::replace(&mut self.hosts[id].vacated_at, self.moment));
        self.vacated.insert(self.moment, id);
    }

    fn id_for(&mut self, name: &str) -> HostId {
        if let Some(id) = self.ids.get(name) {
            return *id;
        }
        let id = self.spare_ids.pop().unwrap_or(self.hosts.len());
        match self.hosts.get_mut(id) {
            Some(spare) => *spare = Host::absent(id, name),
            None => self.hosts.push(Host::absent(id, name)),
        }
        self.ids.insert(name.to_owned(), id);
        id
    }

    fn forget_if_unused(&mut self, id: HostId) {
        let host = &self.hosts[id];
        if !host.exists && host.usage.amounts.pods == 0 && host.nominees.is_empty() {
            self.vacated.remove(&host.vacated_at);
            self.ids.remove(host.name());
            self.spare_ids.push(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scene::{node, pod};

    #[test]
    fn pods_count_against_a_node_that_comes_goes_and_returns() {
        let mut cluster = Cluster::default();
        cluster.place(pod("p").cpu("1").tenant(), "a");
        assert_eq!(cluster.node_count(), 0);
        for present in [true, false, true] {
            assert!(cluster.set_node("a", present.then(|| node("a").build())));
            assert_eq!(cluster.named("a").map(|host| host.usage.amounts.cpu), present.then_some(1000));
        }
        assert!(!cluster.set_node("a", Some(node("a").build())), "a heartbeat changes nothing");

        cluster.set_node("a", None);
        cluster.remove(&ObjectKey::new("default", "p"));
        assert!(cluster.ids.is_empty() && cluster.vacated.is_empty());
    }
}
