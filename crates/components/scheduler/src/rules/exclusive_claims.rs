//! Rejects every node while another pod uses one of the pod's `ReadWriteOncePod` claims.

use coracle_api::ObjectKey;
use coracle_objects::Pod;

use crate::cluster::{Cluster, PodInfo};
use crate::framework::{FilterFailure, PreFilterResult, node_filter};

const IN_USE: &str = "node(s) unavailable because another pod uses a claim with ReadWriteOncePod access mode";

pub(super) fn uses(pod: &Pod, claim: &ObjectKey) -> bool {
    pod.claims().any(|(each, _)| each == *claim)
}

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    let is_exclusive = |key: &ObjectKey| {
        let claim = cluster.storage.claims.get(key);
        claim.is_some_and(|claim| claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod"))
    };
    let exclusive: Vec<_> = pod_info.pod.claims().map(|(key, _)| key).filter(is_exclusive).collect();
    if exclusive.is_empty() {
        return Ok(None);
    }
    node_filter(move |state| {
        let in_use = |claim| cluster.storage.users(claim) + state.count_change(|pod| uses(pod, claim)) > 0;
        exclusive.iter().any(in_use).then(|| FilterFailure::unschedulable(IN_USE))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{TestCluster, claim, node, pod, volume};

    #[test]
    fn a_second_pod_is_refused_everywhere() {
        for (mode, allowed) in [("ReadWriteOncePod", ""), ("ReadWriteOnce", "a b")] {
            let cluster = TestCluster::of([node("a"), node("b")], [pod("first").using("c").on("a")])
                .with_storage([claim("c").bound_to("v").spec("accessModes", json!([mode]))], [volume("v")]);
            assert_eq!(cluster.allowed(pod("second").using("c")), allowed);
        }
    }
}
