//! Keeps the planner's picture current, and wakes the pods that a change may help.
//!
//! Each method takes an object's latest state, and whether it still exists.

use std::sync::Arc;

use coracle_objects::csi::{CSIDriver, CSINode, CSIStorageCapacity};
use coracle_objects::{Namespace, Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, View};

use super::Planner;
use crate::backlog::Due;
use crate::cluster::Tenant;
use crate::rules::Cue;

impl Planner {
    pub(crate) fn see_pod(&mut self, pod: Arc<Pod>, exists: bool) {
        let key = pod.key();
        let is_ours = pod.spec.scheduler_name == self.name && pod.spec.scheduling_gates.is_empty();
        match pod.node() {
            Some(node) if exists && !pod.is_finished() => {
                self.backlog.remove(&key);
                self.occupy(Tenant::new(pod.clone()), node);
            }
            None if exists && is_ours && pod.is_active() => self.see_waiting(Tenant::new(pod)),
            _ => {
                if let Some(entry) = self.backlog.remove(&key) {
                    self.hold_room(&entry.tenant, None);
                }
                self.vacate(&key);
            }
        }
    }

    fn see_waiting(&mut self, tenant: Arc<Tenant>) {
        let pod = &tenant.pod;
        let Some(ticket) = self.backlog.ticket(&pod.key()) else {
            self.hold_room(&tenant, Some(pod.status.nominated_node_name.as_str()).filter(|name| !name.is_empty()));
            return self.backlog.add(tenant);
        };
        let old = self.backlog.get(ticket).map(|entry| std::mem::replace(&mut entry.tenant, tenant.clone()));
        if old.is_some_and(|old| (&old.pod.spec, &old.pod.metadata.labels) != (&pod.spec, &pod.metadata.labels)) {
            self.backlog.wake(ticket, Due::Anyway);
        }
    }

    pub(crate) fn see_node(&mut self, node: Arc<Node>, exists: bool) {
        if self.cluster.set_node(&node.metadata.name, exists.then(|| node.clone())) {
            self.backlog.cue(None, |_| true);
        }
    }

    pub(crate) fn see_namespace(&mut self, namespace: Arc<Namespace>, exists: bool) {
        let (name, labels) = (&namespace.metadata.name, &namespace.metadata.labels);
        if exists && namespace.metadata.is_deleting() {
            self.terminating_namespaces.insert(name.clone());
        } else if self.terminating_namespaces.remove(name) {
            self.backlog.cue(None, |pod| pod.metadata.namespace == *name);
        }
        if !exists {
            self.cluster.namespaces.remove(name);
        } else if self.cluster.namespaces.insert(name.clone(), labels.clone()).as_ref() != Some(labels) {
            self.backlog.cue(Some(Cue::Neighbour), |_| true);
        }
    }

    pub(crate) fn see_claim(&mut self, claim: Arc<PersistentVolumeClaim>, exists: bool) {
        let (key, claims) = (claim.key(), &mut self.cluster.storage.claims);
        _ = if exists { claims.insert(key.clone(), claim) } else { claims.remove(&key) };
        self.backlog.cue(Some(Cue::Storage), |pod| pod.claims().any(|(each, _)| each == key));
    }

    pub(crate) fn see_volume(&mut self, volume: Arc<PersistentVolume>, exists: bool) {
        self.cluster.storage.set_volume(&volume.metadata.name, exists.then(|| volume.clone()));
        let claim = volume.claim();
        let matters = |pod: &Pod| claim.as_ref().is_none_or(|claim| pod.claims().any(|(each, _)| each == *claim));
        self.backlog.cue(Some(Cue::Storage), matters);
    }

    pub(crate) fn see_csi_node(&mut self, node: Arc<CSINode>, exists: bool) {
        let name = node.metadata.name.clone();
        let nodes = &mut self.cluster.storage.csi_nodes;
        _ = if exists { nodes.insert(name, node) } else { nodes.remove(&name) };
        self.backlog.cue(None, |pod| pod.claims().next().is_some());
    }

    pub(crate) fn see_csi_driver(&mut self, driver: Arc<CSIDriver>, exists: bool) {
        let name = &driver.metadata.name;
        let drivers = &mut self.cluster.storage.drivers_with_capacity;
        _ = if exists && driver.spec.storage_capacity { drivers.insert(name.clone()) } else { drivers.remove(name) };
        self.backlog.cue(Some(Cue::Storage), |_| true);
    }

    pub(crate) fn see_capacity(&mut self, capacity: Arc<CSIStorageCapacity>, exists: bool) {
        let key = capacity.key();
        let capacities = &mut self.cluster.storage.capacities;
        _ = if exists { capacities.insert(key, capacity) } else { capacities.remove(&key) };
        self.backlog.cue(Some(Cue::Storage), |_| true);
    }

    pub(crate) fn see_class(&mut self, class: Arc<StorageClass>, exists: bool) {
        let (name, classes) = (class.metadata.name.clone(), &mut self.cluster.storage.classes);
        _ = if exists { classes.insert(name, class) } else { classes.remove(&name) };
        self.backlog.cue(Some(Cue::Storage), |_| true);
    }
}
