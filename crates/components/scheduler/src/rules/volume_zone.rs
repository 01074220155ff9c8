//! Rejects a node outside the zones or regions with which the pod's volumes are labelled.

use coracle_objects::node::{BETA_REGION_LABEL, BETA_ZONE_LABEL, REGION_LABEL, ZONE_LABEL};

use crate::cluster::{Cluster, PodInfo};
use crate::framework::{FilterFailure, PreFilterResult, node_filter};

/// A volume's label, and the node label to compare it with if the node lacks the same one.
const LABELS: [(&str, &str); 4] = [
    (ZONE_LABEL, ZONE_LABEL),
    (REGION_LABEL, REGION_LABEL),
    (BETA_ZONE_LABEL, ZONE_LABEL),
    (BETA_REGION_LABEL, REGION_LABEL),
];

pub(super) fn filter<'a>(pod_info: &'a PodInfo, Cluster { storage, .. }: &'a Cluster) -> PreFilterResult<'a> {
    let volumes =
        pod_info.pod.claims().filter_map(|(key, _)| storage.volume(&storage.claims.get(&key)?.spec.volume_name));
    let limits: Vec<_> = volumes
        .flat_map(|volume| LABELS.iter().filter_map(|keys| Some((keys, volume.metadata.labels.get(keys.0)?))))
        .collect();
    if limits.is_empty() {
        return Ok(None);
    }
    node_filter(move |state| {
        let labels = &state.node_info.node.metadata.labels;
        let is_zoned = LABELS.iter().any(|(key, _)| labels.contains_key(*key));
        let is_within = limits.iter().all(|((key, fallback), allowed_values)| {
            let node_value = labels.get(*key).or_else(|| labels.get(*fallback));
            node_value.is_some_and(|node_value| allowed_values.split("__").any(|each| each == node_value))
        });
        (is_zoned && !is_within).then(|| FilterFailure::unresolvable("node(s) had no available volume zone"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{TestCluster, claim, node, pod, volume};

    #[test]
    fn zoned_nodes_must_be_in_one_of_the_volumes_zones() {
        for (key, zones, allowed) in [(ZONE_LABEL, "1", "a c"), (BETA_ZONE_LABEL, "2__3", "b c")] {
            let cluster =
                TestCluster::of([node("a").label(ZONE_LABEL, "1"), node("b").label(ZONE_LABEL, "2"), node("c")], [])
                    .with_storage([claim("c").bound_to("v")], [volume("v").label(key, zones)]);
            assert_eq!(cluster.allowed(pod("p").using("c")), allowed);
        }
    }
}
