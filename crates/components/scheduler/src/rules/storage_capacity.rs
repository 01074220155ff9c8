//! Rejects a node for which a CSI driver's published capacity is too small for a volume that must be provisioned.

use coracle_objects::{Node, PersistentVolumeClaim};

use super::volume_binding::VolumeNeeds;
use crate::cluster::{AssumedBinding, Cluster, PodInfo, Storage};
use crate::framework::{FilterFailure, PreFilterResult, node_filter};

const NO_ROOM: &str = "node(s) did not have enough free storage";

fn has_room(storage: &Storage, claim: &PersistentVolumeClaim, node: &Node) -> bool {
    let Some(class) = claim.class().and_then(|class| storage.classes.get(class)) else { return true };
    !storage.drivers_with_capacity.contains(&class.provisioner)
        || storage.has_capacity(&class.metadata.name, claim.size(), node)
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    let storage = &cluster.storage;
    let needs =
        (!storage.drivers_with_capacity.is_empty()).then(|| VolumeNeeds::of(&pod_info.pod, storage).ok()).flatten();
    let Some(needs) = needs.filter(|needs| !needs.are_all_bound()) else { return Ok(None) };
    node_filter(move |state| {
        let node = &state.node_info.node;
        let lacks_room = |binding: &AssumedBinding| matches!(binding, AssumedBinding::Provision(claim, _) if !has_room(storage, claim, node));
        needs.bindings(node)?.iter().any(lacks_room).then(|| FilterFailure::unresolvable(NO_ROOM))
    })
}

#[cfg(test)]
mod tests {
    use coracle_objects::node::HOSTNAME_LABEL;
    use serde_json::json;

    use crate::fixtures::{ObjectBuilder, TestCluster, claim, node, pod};

    #[test]
    fn a_volume_is_provisioned_only_where_it_fits() {
        for (size, allowed) in [("1Gi", "a b"), ("2Gi", "b"), ("3Gi", "")] {
            let claim = claim("c")
                .spec("storageClassName", json!("dynamic"))
                .spec("resources", json!({"requests": {"storage": size}}));
            let mut cluster = TestCluster::of([node("a"), node("b"), node("c")], []).with_storage([claim], []);
            let storage = &mut cluster.0.storage;
            storage.drivers_with_capacity.insert(storage.classes["dynamic"].provisioner.clone());
            for (node, free) in [("a", "1Gi"), ("b", "2Gi")] {
                let capacity = ObjectBuilder::new(node)
                    .set(&["storageClassName"], json!("dynamic"))
                    .set(&["capacity"], json!(free));
                let capacity = capacity.set(&["nodeTopology", "matchLabels", HOSTNAME_LABEL], json!(node));
                storage.set_capacity(&capacity.build(), true);
            }
            assert_eq!(cluster.allowed(pod("p").using("c")), allowed, "{size}");
        }
    }
}
