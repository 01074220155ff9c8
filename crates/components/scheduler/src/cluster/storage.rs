//! The scheduler's copy of claims and volumes, with the bindings that it has decided on and not yet seen written.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::selector::{Operator, SelectorIndex};
use coracle_api::{ObjectKey, Quantity};
use coracle_objects::csi::{CSINode, CSIStorageCapacity, VolumeAttachment};
use coracle_objects::node::HOSTNAME_LABEL;
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Pod, StorageClass, View};

/// How an unbound claim will get its volume, once a node has been chosen for its pod.
#[derive(Clone)]
pub(crate) enum AssumedBinding {
    /// The claim is bound to this existing volume.
    Volume(Arc<PersistentVolumeClaim>, Arc<PersistentVolume>),
    /// A new volume is provisioned for the node of this name.
    Provision(Arc<PersistentVolumeClaim>, String),
}

/// Who can have a volume.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Owner {
    Claim(ObjectKey),
    /// Any claim of this storage class. If there is a host name, only a node with that label may reach the volume.
    Class(String, Option<String>),
}

fn owners(volume: &PersistentVolume) -> Vec<Owner> {
    let class = |host| Owner::Class(volume.class().to_owned(), host);
    match (volume.claim(), host_names(volume)) {
        (Some(claim), _) => vec![Owner::Claim(claim)],
        (None, Some(hosts)) => hosts.into_iter().map(|host| class(Some(host))).collect(),
        (None, None) => vec![class(None)],
    }
}

/// Returns the host names of the only nodes that can reach a volume, if every term of its node affinity lists some.
fn host_names(volume: &PersistentVolume) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for term in &volume.spec.node_affinity.required.as_ref()?.node_selector_terms {
        let naming =
            term.match_expressions.iter().find(|it| it.key == HOSTNAME_LABEL && it.operator == Operator::In)?;
        names.extend_from_slice(&naming.values);
    }
    Some(names)
}

#[derive(Default)]
pub(crate) struct Storage {
    pub(crate) claims: HashMap<ObjectKey, Arc<PersistentVolumeClaim>>,
    pub(crate) classes: HashMap<String, Arc<StorageClass>>,
    pub(crate) csi_nodes: HashMap<String, Arc<CSINode>>,
    /// The size of the largest volume that can be provisioned, by storage class and by the nodes that it is for.
    capacities: SelectorIndex<Quantity>,
    /// The CSI drivers that publish `capacities`.
    pub(crate) drivers_with_capacity: BTreeSet<String>,
    /// The VolumeAttachments of each node, by their names.
    attachments: HashMap<String, HashMap<String, Arc<VolumeAttachment>>>,
    volumes: HashMap<String, Arc<PersistentVolume>>,
    /// The owner, the size and the name of each volume. The order makes a search find the smallest first.
    by_owner: BTreeSet<(Owner, Quantity, String)>,
    /// How many placed pods use each claim.
    users: HashMap<ObjectKey, i64>,
    bindings: HashMap<ObjectKey, AssumedBinding>,
    assumed_volumes: BTreeSet<String>,
}

impl Storage {
    pub(crate) fn set_volume(&mut self, name: &str, volume: Option<Arc<PersistentVolume>>) {
        if let Some(old) = self.volumes.remove(name) {
            owners(&old).into_iter().for_each(|owner| _ = self.by_owner.remove(&(owner, old.size(), name.to_owned())));
        }
        if let Some(volume) = volume {
            self.by_owner.extend(owners(&volume).into_iter().map(|owner| (owner, volume.size(), name.to_owned())));
            self.volumes.insert(name.to_owned(), volume);
        }
    }

    pub(crate) fn volume(&self, name: &str) -> Option<&Arc<PersistentVolume>> {
        self.volumes.get(name)
    }

    pub(crate) fn set_capacity(&mut self, capacity: &CSIStorageCapacity, exists: bool) {
        let largest = capacity.maximum_volume_size.or(capacity.capacity).filter(|_| exists);
        match capacity.node_topology.clone().zip(largest) {
            Some((nodes, size)) => self.capacities.insert(capacity.key(), &capacity.storage_class_name, nodes, size),
            None => self.capacities.remove(&capacity.key()),
        }
    }

    /// Returns whether a driver has published room for a new volume of this class and size on the node.
    pub(crate) fn has_capacity(&self, class: &str, size: Quantity, node: &Node) -> bool {
        self.capacities.matching(class, &node.metadata.labels).into_iter().any(|largest| *largest >= size)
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
        self.volumes_of(Owner::Claim(claim.key()), claim).find(|volume| volume.is_for(claim) && volume.can_hold(claim))
    }

    /// Returns the free volumes that could satisfy a claim, smallest first. They are those that are local to the node
    /// with this host name, or with `None` those that are local to no node.
    pub(crate) fn available_to<'a>(
        &'a self,
        claim: &'a PersistentVolumeClaim,
        host_name: Option<&str>,
    ) -> impl Iterator<Item = &'a Arc<PersistentVolume>> + use<'a> {
        let owner = Owner::Class(claim.class().unwrap_or_default().to_owned(), host_name.map(str::to_owned));
        let suitable = self.volumes_of(owner, claim).filter(|volume| volume.is_available_to(claim));
        suitable.filter(|volume| !self.assumed_volumes.contains(&volume.metadata.name))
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

    /// Returns an owner's volumes that are large enough for the claim.
    fn volumes_of(
        &self,
        owner: Owner,
        claim: &PersistentVolumeClaim,
    ) -> impl Iterator<Item = &Arc<PersistentVolume>> + use<'_> {
        (self.by_owner.range((owner.clone(), claim.size(), String::new())..))
            .take_while(move |(each, ..)| *each == owner)
            .filter_map(|(.., name)| self.volumes.get(name))
    }
}
