//! The objects that the attach/detach controller reads, and how each of them leads to a volume.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_client::{Context, Index, Subscription, WorkQueue};
use coracle_objects::csi::{CSIDriver, VolumeAttachment, VolumeId};
use coracle_objects::storage::Phase;
use coracle_objects::{Node, PersistentVolume, PersistentVolumeClaim, Pod};

use super::attachment_key;
use crate::cached_client::CachedClient;
use crate::volume::{enqueue_related, pods_by_claim};

/// The pods on one node that need a volume, and the PersistentVolume through which the first of them does.
pub(super) struct Demand {
    pub(super) volume: Arc<PersistentVolume>,
    pub(super) pods: Vec<Arc<Pod>>,
}

#[derive(Clone)]
pub(super) struct Caches {
    pub(super) attachments: CachedClient<VolumeAttachment>,
    pub(super) nodes: CachedClient<Node>,
    pods: CachedClient<Pod>,
    claims: CachedClient<PersistentVolumeClaim>,
    volumes: CachedClient<PersistentVolume>,
    drivers: CachedClient<CSIDriver>,
    pods_by_claim: Index<Pod>,
    /// The pods that have claims, by their node.
    pods_by_node: Index<Pod>,
    volumes_by_unique_name: Index<PersistentVolume>,
    attachments_by_volume: Index<VolumeAttachment>,
}

fn key_of(volume: &PersistentVolume) -> Option<ObjectKey> {
    Some(ObjectKey::cluster(volume.csi_id()?.unique_name()))
}

/// Returns whether the pod has ended, or is being deleted and runs no container.
fn is_terminated(pod: &Pod) -> bool {
    let mut statuses = pod.status.init_container_statuses.iter().chain(&pod.status.container_statuses);
    pod.is_finished()
        || (pod.metadata.is_deleting()
            && statuses.all(|it| it.state.terminated.is_some() || it.state.waiting.is_some()))
}

/// Returns the unique names of the volumes that a change to a node matters to.
fn affected_volumes<'a>(before: Option<&'a Node>, after: Option<&'a Node>) -> Vec<&'a str> {
    // The flag tells the two lists apart, because a volume may be added to one while it is in the other.
    let listed = |node: Option<&'a Node>| -> BTreeSet<(&'a str, bool)> {
        let attached = node.into_iter().flat_map(|node| &node.status.volumes_attached).map(|it| (&*it.name, true));
        attached.chain(node.into_iter().flat_map(|node| &node.status.volumes_in_use).map(|it| (&**it, false))).collect()
    };
    let state = |node: &'a Node| (node.is_ready(), node.has_managed_attachments(), &node.spec.taints);
    let [old, new] = [before, after].map(listed);
    if before.map(state) == after.map(state) {
        // A volume that is in only one list is being attached or detached, and this change may have made that conflict.
        let pending = new.iter().filter(|(name, is_attached)| !new.contains(&(name, !is_attached)));
        old.symmetric_difference(&new).chain(pending).map(|(name, _)| *name).collect()
    } else {
        old.union(&new).map(|(name, _)| *name).collect()
    }
}

impl Caches {
    pub(super) fn new(context: &Context) -> Self {
        let attachments = CachedClient::<VolumeAttachment>::new(context);
        let pods = CachedClient::<Pod>::new(context);
        let volumes = CachedClient::<PersistentVolume>::new(context);
        Self {
            pods_by_claim: pods_by_claim(context),
            pods_by_node: pods.index("node, if it has claims", |pod: &Pod| {
                Vec::from_iter(pod.claims().next().and(pod.node()).map(str::to_owned))
            }),
            volumes_by_unique_name: volumes
                .index("unique name", |volume: &PersistentVolume| Vec::from_iter(key_of(volume).map(|key| key.name))),
            attachments_by_volume: attachments
                .index("volume", |it: &VolumeAttachment| vec![it.spec.source.persistent_volume_name.clone()]),
            attachments,
            nodes: CachedClient::new(context),
            pods,
            claims: CachedClient::new(context),
            volumes,
            drivers: CachedClient::new(context),
        }
    }

    pub(super) async fn wait_for_sync(&self) {
        self.attachments.wait_for_sync().await;
        self.nodes.wait_for_sync().await;
        self.pods.wait_for_sync().await;
        self.claims.wait_for_sync().await;
        self.volumes.wait_for_sync().await;
        self.drivers.wait_for_sync().await;
    }

    /// Queues a volume whenever something changes that decides where it is attached.
    pub(super) fn subscribe(&self, queue: &WorkQueue) -> [Subscription; 6] {
        let [for_pods, for_claims, for_attachments, for_drivers, for_nodes] = std::array::from_fn(|_| self.clone());
        let node_queue = queue.clone();
        [
            enqueue_related(&self.volumes, queue, |volume| Vec::from_iter(key_of(volume))),
            enqueue_related(&self.pods, queue, move |pod| for_pods.keys_of_pod(pod)),
            enqueue_related(&self.claims, queue, move |claim| {
                Vec::from_iter(for_claims.key_of(&claim.spec.volume_name))
            }),
            enqueue_related(&self.attachments, queue, move |attachment| {
                Vec::from_iter(for_attachments.key_of(&attachment.spec.source.persistent_volume_name))
            }),
            enqueue_related(&self.drivers, queue, move |_| {
                for_drivers.volumes.all().iter().filter_map(|volume| key_of(volume)).collect()
            }),
            self.nodes.on_change(move |before, after| {
                let volumes = affected_volumes(before.map(Arc::as_ref), after.map(Arc::as_ref));
                volumes.into_iter().for_each(|name| node_queue.add(ObjectKey::cluster(name)));
                let is_managed = |node: Option<&Arc<Node>>| node.is_some_and(|node| node.has_managed_attachments());
                if let Some(node) = after.or(before).filter(|_| is_managed(before) != is_managed(after)) {
                    let pods = for_nodes.pods_by_node.get(&node.metadata.name);
                    pods.iter().flat_map(|pod| for_nodes.keys_of_pod(pod)).for_each(|key| node_queue.add(key));
                }
            }),
        ]
    }

    fn key_of(&self, volume: &str) -> Option<ObjectKey> {
        key_of(&*self.volumes.get(&ObjectKey::cluster(volume))?)
    }

    fn keys_of_pod(&self, pod: &Pod) -> Vec<ObjectKey> {
        let claims = pod.claims().filter(|_| pod.node().is_some()).filter_map(|(claim, _)| self.claims.get(&claim));
        claims.filter_map(|claim| self.key_of(&claim.spec.volume_name)).collect()
    }

    fn is_managed(&self, node: &str) -> bool {
        self.nodes.get(&ObjectKey::cluster(node)).is_some_and(|node| node.has_managed_attachments())
    }

    /// Returns the nodes to which the volume should be attached, by name.
    pub(super) fn demands(&self, id: VolumeId) -> BTreeMap<String, Demand> {
        let mut demands = BTreeMap::new();
        if !id.needs_attaching(self.drivers.get(&ObjectKey::cluster(id.driver)).as_deref()) {
            return demands;
        }
        for volume in self.volumes_by_unique_name.get(&id.unique_name()) {
            let Some(claim) = volume.claim().and_then(|claim| self.claims.get(&claim)) else { continue };
            if claim.status.phase != Phase::Bound
                || claim.spec.volume_name != volume.metadata.name
                || !volume.is_for(&claim)
            {
                continue;
            }
            for pod in self.pods_by_claim.get(&claim.metadata.key().to_string()) {
                if !is_terminated(&pod) && self.is_managed(&pod.spec.node_name) {
                    let demand = || Demand { volume: volume.clone(), pods: Vec::new() };
                    demands.entry(pod.spec.node_name.clone()).or_insert_with(demand).pods.push(pod);
                }
            }
        }
        demands
    }

    /// Returns the nodes for which the volume has a VolumeAttachment of this controller. One with another name, or on a
    /// node that attaches its own volumes, is someone else's.
    pub(super) fn nodes_with_attachment(&self, id: VolumeId) -> Vec<String> {
        let volumes = self.volumes_by_unique_name.get(&id.unique_name());
        let attachments = volumes.iter().flat_map(|volume| self.attachments_by_volume.get(&volume.metadata.name));
        let is_ours = |attachment: &Arc<VolumeAttachment>| {
            let node = &attachment.spec.node_name;
            attachment.metadata.key() == attachment_key(id, node)
                && self.nodes.get(&ObjectKey::cluster(node)).is_none_or(|node| node.has_managed_attachments())
        };
        attachments.filter(is_ours).map(|attachment| attachment.spec.node_name.clone()).collect()
    }
}
