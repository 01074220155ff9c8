//! Claims and volumes, with what the scheduler has decided about them and not yet seen written.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::{ObjectKey, Quantity};
use coracle_objects::csi::{CSINode, CSIStorageCapacity};
use coracle_objects::{PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, View};

/// What an unbound claim gets, now that its pod has a node.
#[derive(Clone)]
pub(crate) enum Pledge {
    Volume(Arc<PersistentVolumeClaim>, Arc<PersistentVolume>),
    /// A new volume that this node can reach.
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
    volumes: HashMap<String, Arc<PersistentVolume>>,
    /// Each volume's claim if it has one, its size and its name.
    by_claim: BTreeSet<(Option<ObjectKey>, Quantity, String)>,
    /// How many placed pods use each claim.
    users: HashMap<ObjectKey, i64>,
    pledges: HashMap<ObjectKey, Pledge>,
    pledged_volumes: BTreeSet<String>,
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

    /// The volume that is set aside for an unbound claim.
    pub(crate) fn reserved_for(&self, claim: &PersistentVolumeClaim) -> Option<&Arc<PersistentVolume>> {
        if let Some(Pledge::Volume(_, volume)) = self.pledges.get(&claim.key()) {
            return Some(volume);
        }
        self.naming(Some(claim.key())).find(|volume| volume.is_for(claim) && volume.can_hold(claim))
    }

    /// The free volumes that would do for a claim, smallest first.
    pub(crate) fn available_to(&self, claim: &PersistentVolumeClaim) -> Vec<&Arc<PersistentVolume>> {
        let suitable = self.naming(None).filter(|volume| volume.is_available_to(claim));
        suitable.filter(|volume| !self.pledged_volumes.contains(&volume.metadata.name)).collect()
    }

    pub(crate) fn selected_node<'a>(&'a self, claim: &'a PersistentVolumeClaim) -> Option<&'a str> {
        match self.pledges.get(&claim.key()) {
            Some(Pledge::Provision(_, node)) => Some(node),
            _ => claim.selected_node(),
        }
    }

    pub(crate) fn users(&self, claim: &ObjectKey) -> i64 {
        self.users.get(claim).copied().unwrap_or_default()
    }

    pub(crate) fn pledge(&mut self, pledge: &Pledge) {
        let (Pledge::Volume(claim, _) | Pledge::Provision(claim, _)) = pledge;
        self.pledges.insert(claim.key(), pledge.clone());
        if let Pledge::Volume(_, volume) = pledge {
            self.pledged_volumes.insert(volume.metadata.name.clone());
        }
    }

    /// Forgets a pledge that was refused, or that the caches now show.
    pub(crate) fn settle(&mut self, pledge: &Pledge) {
        let (Pledge::Volume(claim, _) | Pledge::Provision(claim, _)) = pledge;
        if let Some(Pledge::Volume(_, volume)) = self.pledges.remove(&claim.key()) {
            self.pledged_volumes.remove(&volume.metadata.name);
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

    fn naming(&self, claim: Option<ObjectKey>) -> impl Iterator<Item = &Arc<PersistentVolume>> {
        (self.by_claim.range((claim.clone(), Quantity::ZERO, String::new())..))
            .take_while(move |(named, ..)| *named == claim)
            .filter_map(|(.., name)| self.volumes.get(name))
    }
}
