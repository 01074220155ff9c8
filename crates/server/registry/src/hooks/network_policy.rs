//! The warning for a NetworkPolicy in a cluster whose pods have real traffic, none of which is blocked.

use coracle_api::{KUBERNETES_VERSION, ResourceId};
use coracle_kinds::ValueExt;
use memchr::memmem;

use super::{Registry, Request};
use crate::object::Object;

const NETWORK_POLICIES: ResourceId = ResourceId::of("networking.k8s.io", "v1", "networkpolicies");
const DOCKER: &str = "docker://";

impl Registry {
    /// Kubernetes gives no such warning, so neither does a cluster with only simulated nodes or none.
    pub(super) fn warn_of_unenforced_policy(&self, request: &Request) {
        if *request.resource() == NETWORK_POLICIES && self.has_docker_node() {
            request.warn("the Docker runtime does not enforce NetworkPolicies: this one will block no traffic");
        }
    }

    fn has_docker_node(&self) -> bool {
        // Searching the bytes first saves parsing thousands of simulated nodes.
        let finder = memmem::Finder::new(DOCKER);
        let candidates = self.store.all("nodes", None).into_iter().filter(|node| finder.find(&node.body).is_some());
        candidates.filter_map(|node| Object(node).value().ok()).any(|node| {
            let info = node.at("status.nodeInfo");
            // A test may make up a node with any runtime, but it seldom has the version of Coracle's agent.
            info.text("containerRuntimeVersion").starts_with(DOCKER)
                && info.text("kubeletVersion") == KUBERNETES_VERSION
        })
    }
}
