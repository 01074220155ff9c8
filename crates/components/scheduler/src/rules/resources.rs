//! Rejects a node that has too little left of a resource that the pod requests.

use crate::cluster::{Cluster, PodInfo};
use crate::framework::{FailureCode, FilterFailure, PreFilterResult, node_filter};

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    node_filter(|state| {
        if state.usage.has_room_for(&pod_info.usage, &state.node_info.allocatable) {
            return None;
        }
        let mut failure = FilterFailure::new(FailureCode::Unschedulable, Vec::new());
        for shortage in state.shortages(pod_info, &cluster.devices) {
            if shortage.requested > shortage.allocatable {
                failure.code = FailureCode::UnschedulableAndUnresolvable;
            }
            failure.reasons.push(match shortage.resource {
                "pods" => "Too many pods".into(),
                "cpu" => "Insufficient cpu".into(),
                "memory" => "Insufficient memory".into(),
                resource => format!("Insufficient {resource}").into(),
            });
        }
        (!failure.reasons.is_empty()).then_some(failure)
    })
}

#[cfg(test)]
mod tests {
    use crate::fixtures::{TestCluster, node, pod};

    #[test]
    fn a_pod_needs_what_it_requests_to_be_free() {
        let cluster = TestCluster::of([node("a"), node("b")], [pod("busy").cpu("3").on("a")]);
        assert_eq!(["1", "1001m", "5"].map(|cpu| cluster.allowed(pod("p").cpu(cpu))), ["a b", "b", ""]);
    }
}
