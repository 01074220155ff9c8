//! Rejects a node on which the pod would exceed the number of volumes that its CSINode allows for a driver.

use std::collections::HashSet;

use coracle_objects::Pod;
use coracle_objects::csi::VolumeId;

use crate::cluster::{Cluster, PodInfo, Storage};
use crate::framework::{FilterFailure, PreFilterResult, node_filter};

const TOO_MANY: &str = "node(s) exceed max volume count";

/// Returns the volume of each of the pod's claims. An unbound claim counts as a new volume.
fn volumes<'a>(pod: &Pod, storage: &'a Storage) -> impl Iterator<Item = VolumeId<'a>> {
    pod.claims().filter_map(|(key, _)| {
        let claim = storage.claims.get(&key)?;
        let Some(volume) = storage.volume(&claim.spec.volume_name) else {
            let driver = &storage.classes.get(claim.class()?)?.provisioner;
            return Some(VolumeId { driver, handle: &claim.metadata.uid });
        };
        volume.csi_id()
    })
}

/// Returns the volumes that have a VolumeAttachment on the node, which they keep for a while after their pods are gone.
fn attached_volumes<'a>(node: &str, storage: &'a Storage) -> impl Iterator<Item = VolumeId<'a>> {
    storage.attachments_on(node).filter_map(|attachment| {
        let volume = storage.volume(&attachment.spec.source.persistent_volume_name)?.csi_id()?;
        Some(VolumeId { driver: &attachment.spec.attacher, ..volume })
    })
}

/// Returns whether `other` may use up a volume attachment that `pod` needs.
pub(super) fn is_affected_by(pod: &Pod, other: &Pod, storage: &Storage) -> bool {
    !storage.csi_nodes.is_empty() && pod.claims().next().is_some() && other.claims().next().is_some()
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    let storage = &cluster.storage;
    let wanted: HashSet<_> = volumes(&pod_info.pod, storage).collect();
    if wanted.is_empty() || storage.csi_nodes.is_empty() {
        return Ok(None);
    }
    node_filter(move |state| {
        let drivers = storage.csi_nodes.get(state.node_info.name())?.spec.drivers.as_ref()?;
        let mut used: HashSet<_> = state.pods().flat_map(|pod| volumes(pod, storage)).collect();
        // As in Kubernetes, a volume that is still attached but has no pod counts again when a new pod wants it.
        let new: Vec<_> = wanted.difference(&used).copied().collect();
        used.extend(attached_volumes(state.node_info.name(), storage));
        let exceeds = |driver: &str, limit| {
            let is_of_driver = |volume: &&VolumeId| volume.driver == driver;
            let new = new.iter().filter(is_of_driver).count();
            new > 0 && used.iter().filter(is_of_driver).count() + new > limit
        };
        let is_full = drivers.iter().any(|it| it.allocatable.count.is_some_and(|limit| exceeds(&it.name, limit)));
        is_full.then(|| FilterFailure::unschedulable(TOO_MANY))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{ObjectBuilder, TestCluster, claim, node, pod, volume};

    #[test]
    fn each_volume_counts_once_against_its_own_drivers_limit() {
        let all = [("used", "d"), ("new", "d"), ("foreign", "e")];
        let claims = all.map(|(name, _)| claim(name).bound_to(name));
        let volumes =
            all.map(|(name, driver)| volume(name).spec("csi", json!({"driver": driver, "volumeHandle": name})));
        let mut cluster =
            TestCluster::of([node("a"), node("b")], [pod("first").using("used").on("a")]).with_storage(claims, volumes);
        for name in ["a", "b"] {
            let limited = ObjectBuilder::new(name).spec("drivers", json!([{"name": "d", "allocatable": {"count": 1}}]));
            cluster.0.storage.csi_nodes.insert(name.to_owned(), limited.build());
        }
        for (claim, allowed) in [("used", "a b"), ("new", "b"), ("foreign", "a b")] {
            assert_eq!(cluster.allowed(pod("second").using(claim)), allowed, "{claim}");
        }
    }
}
