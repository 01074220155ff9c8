//! Rejects a cordoned node, unless the pod tolerates the `unschedulable` taint.

use coracle_objects::node::{Taint, UNSCHEDULABLE_TAINT};
use coracle_placement::tolerates;

use crate::cluster::{Cluster, PodInfo};
use crate::framework::{FilterFailure, PreFilterResult, node_filter};

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    if !cluster.has_restricted_nodes()
        || tolerates(&pod_info.pod.spec.tolerations, &Taint { key: UNSCHEDULABLE_TAINT.to_owned(), ..Taint::default() })
    {
        return Ok(None);
    }
    node_filter(|state| state.node_info.is_cordoned.then(|| FilterFailure::unresolvable("node(s) were unschedulable")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn a_cordon_stops_all_but_tolerating_pods() {
        let cluster = TestCluster::of([node("a").spec("unschedulable", json!(true)), node("b")], []);
        assert_eq!(cluster.allowed(pod("p")), "b");
        assert_eq!(cluster.allowed(pod("p").tolerating("node.kubernetes.io/unschedulable")), "a b");
    }
}
