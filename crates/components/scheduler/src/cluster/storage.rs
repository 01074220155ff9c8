//! The scheduler's copy of claims and volumes, with the bindings that it has decided on and not yet seen written.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::{ObjectKey, Quantity};
use coracle_objects::csi::{CSINode, CSIStorageCapacity, VolumeAttachment};
use coracle_objects::{PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, View};

/// How an unbound claim will get its volume, once a node has been chosen for its pod.
#[derive(Clone)]
pub(crate) enum AssumedBinding {
    /// The claim is bound to this existing volume.
    Volume(Arc<PersistentVolumeClaim>, Arc<PersistentVolume>),
    /// A new volume is provisioned for the node of this name.
    Provision(Arc<PersistentVolumeClaim>, String),
}

#[derive(Default)]
pub(crate) struct Storage {
    pub(crate) claims: HashMap<ObjectKey, Arc<PersistentVolumeClaim>>,
    pub(crate) classes: HashMap<String, Arc<StorageClass>>,
    pub(crate) csi_nodes: HashMap<String, Arc<CSINode>>,
    pub(crate) capacities: HashMap<ObjectKey, Arc<CSIStorageCapacity>>,
    /// The CSI drivers that publish `capacities`.
    pub(crate) drivers_with_capacity: BTreeSet<String>,
    /// The VolumeAttachments of each node, by their names.
    attachments: HashMap<String, HashMap<String, Arc<VolumeAttachment>>>,
    volumes: HashMap<String, Arc<PersistentVolume>>,
    /// Each volume's claim, if it has one, its size and its name. The order makes a search find the smallest first.
    by_claim: BTreeSet<(Option<ObjectKey>, Quantity, String)>,
    /// How many placed pods use each claim.
    users: HashMap<ObjectKey, i64>,
    bindings: HashMap<ObjectKey, AssumedBinding>,
    assumed_volumes: BTreeSet<String>,
}

impl Storage {
    pub(crate) fn set_volume(&mut self, name: &str, volume: Option<Arc<PersistentVolume>>) {
        if let Some(old) = self.volumes.remove(name) {
            self.by_claim.remove(&(old.claim(), old.size(), name.to_owned()));
        }
        if let Some(volume) = volume {
            self.by_claim.insert((volume.claim(), volume.size(), name.to_owned()));
            self.volumes.insert(name.to_owned(), volume);
        }
    }

    pub(crate) fn volume(&self, name: &str) -> Option<&Arc<PersistentVolume>> {
        self.volumes.get(name)
    }

    pub(crate) fn set_attachment(&mut self, attachment: &Arc<VolumeAttachment>, exists: bool) {
        let node = &attachment.spec.node_name;
        let name = &attachment.metadata.name;
        if exists {
            self.attachments.entry(node.clone()).or_default().insert(name.clone(), attachment.clone());
        } else if self.attachments.get_mut(node).is_some_and(|all| all.remove(name).is_some() && all.is_empty()) {
            self.attachments.remove(node);
        }
    }

    pub(crate) fn attachments_on(&self, node: &str) -> impl Iterator<Item = &Arc<VolumeAttachment>> {
        self.attachments.get(node).into_iter().flat_map(HashMap::values)
    }

    /// Returns the volume that is reserved for an unbound claim.
    pub(crate) fn reserved_for(&self, claim: &PersistentVolumeClaim) -> Option<&Arc<PersistentVolume>> {
        if let Some(AssumedBinding::Volume(_, volume)) = self.bindings.get(&claim.key()) {
            return Some(volume);
        }
        self.with_claim_ref(Some(claim.key())).find(|volume| volume.is_for(claim) && volume.can_hold(claim))
    }

    /// Returns the free volumes that could satisfy a claim, smallest first.
    pub(crate) fn available_to(&self, claim: &PersistentVolumeClaim) -> Vec<&Arc<PersistentVolume>> {
        let suitable = self.with_claim_ref(None).filter(|volume| volume.is_available_to(claim));
        suitable.filter(|volume| !self.assumed_volumes.contains(&volume.metadata.name)).collect()
    }

    pub(crate) fn selected_node<'a>(&'a self, claim: &'a PersistentVolumeClaim) -> Option<&'a str> {
        match self.bindings.get(&claim.key()) {
            Some(AssumedBinding::Provision(_, node)) => Some(node),
            _ => claim.selected_node(),
        }
    }

    pub(crate) fn users(&self, claim: &ObjectKey) -> i64 {
        self.users.get(claim).copied().unwrap_or_default()
    }

    /// Treats a binding as made, so that no other claim is given the same volume before the write is seen.
    pub(crate) fn assume_binding(&mut self, binding: &AssumedBinding) {
        let (AssumedBinding::Volume(claim, _) | AssumedBinding::Provision(claim, _)) = binding;
        self.bindings.insert(claim.key(), binding.clone());
        if let AssumedBinding::Volume(_, volume) = binding {
            self.assumed_volumes.insert(volume.metadata.name.clone());
        }
    }

    /// Forgets an assumed binding whose write has failed, or that the caches show.
    pub(crate) fn forget_binding(&mut self, binding: &AssumedBinding) {
        let (AssumedBinding::Volume(claim, _) | AssumedBinding::Provision(claim, _)) = binding;
        if let Some(AssumedBinding::Volume(_, volume)) = self.bindings.remove(&claim.key()) {
            self.assumed_volumes.remove(&volume.metadata.name);
        }
    }

    pub(super) fn count_user(&mut self, pod: &Pod, change: i64) {
        for (claim, _) in pod.claims() {
            let users = self.users.remove(&claim).unwrap_or_default() + change;
            if users > 0 {
                self.users.insert(claim, users);
            }
        }
    }

    fn with_claim_ref(&self, claim: Option<ObjectKey>) -> impl Iterator<Item = &Arc<PersistentVolume>> {
        (self.by_claim.range((claim.clone(), Quantity::ZERO, String::new())..))
            .take_while(move |(named, ..)| *named == claim)
            .filter_map(|(.., name)| self.volumes.get(name))
    }
}
