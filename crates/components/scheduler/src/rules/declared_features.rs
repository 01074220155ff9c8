//! Rejects a node whose `status.declaredFeatures` lacks a feature that the pod uses.

use coracle_api::Gate;

use crate::cluster::{Cluster, PodInfo};
use crate::framework::{FilterFailure, PreFilterResult, node_filter};

const RESTART_ALL_CONTAINERS: &str = "RestartAllContainersOnContainerExits";

pub(super) fn filter<'a>(pod_info: &'a PodInfo, cluster: &'a Cluster) -> PreFilterResult<'a> {
    if !cluster.profile.has(Gate::NodeDeclaredFeatures) || !pod_info.pod.spec.can_restart_all_containers() {
        return Ok(None);
    }
    node_filter(|state| {
        let is_declared = state.node_info.node.status.declared_features.iter().any(|it| it == RESTART_ALL_CONTAINERS);
        (!is_declared).then(|| FilterFailure::unresolvable("node(s) didn't match Pod's required features"))
    })
}
