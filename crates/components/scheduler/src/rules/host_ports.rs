//! Rejects a node on which another pod uses one of the pod's host ports.

use coracle_placement::HostPorts;

use crate::cluster::{Cluster, PodInfo};
use crate::framework::{FilterFailure, PreFilterResult, node_filter};

const TAKEN: &str = "node(s) didn't have free ports for the requested pod ports";

pub(super) fn filter<'a>(pod_info: &'a PodInfo, _: &'a Cluster) -> PreFilterResult<'a> {
    if pod_info.usage.ports == HostPorts::default() {
        return Ok(None);
    }
    node_filter(|state| {
        state.usage.ports.conflicts_with(&pod_info.usage.ports).then(|| FilterFailure::unschedulable(TAKEN))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn a_taken_port_refuses_the_node() {
        let on_port = |port: i32| pod("p").spec("containers", json!([{"ports": [{"hostPort": port}]}]));
        let cluster = TestCluster::of([node("a"), node("b")], [on_port(80).on("a")]);
        assert_eq!([80, 81].map(|port| cluster.allowed(on_port(port))), ["b", "a b"]);
    }
}
