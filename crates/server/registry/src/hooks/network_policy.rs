//! Warns that a NetworkPolicy is not enforced, in a cluster whose pods run on Docker and so have real traffic.

use coracle_api::Version;
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::hooks::KindHooks;
use crate::request::Request;
use crate::storage::{IndexCache, Reader, Selected, Selection};

struct DockerNode;

impl Selection for DockerNode {
    fn select(node: Value) -> Option<Self> {
        runs_on_docker(&node).then_some(Self)
    }
}

pub(super) struct NetworkPolicyHooks {
    reader: Reader,
    docker_nodes: IndexCache<Selected<DockerNode>>,
}

impl NetworkPolicyHooks {
    pub(super) fn new(reader: Reader) -> Self {
        Self { reader, docker_nodes: IndexCache::new("nodes") }
    }

    fn has_docker_node(&self) -> bool {
        self.docker_nodes.read(&self.reader).is_ok_and(|nodes| nodes.iter().next().is_some())
    }
}

impl KindHooks for NetworkPolicyHooks {
    /// Warns only if a Node runs on Docker. Kubernetes has no such warning, so a simulated cluster must not give one.
    fn warn_on_write(&self, request: &Request) {
        if self.has_docker_node() {
            request.warn("the Docker runtime does not enforce NetworkPolicies: this one will block no traffic");
        }
    }
}

fn runs_on_docker(node: &Value) -> bool {
    let info = node.at("status.nodeInfo");
    // A test can create a Node with any runtime version, so the kubelet version is checked too, to recognize Coracle's
    // agent.
    info.text("containerRuntimeVersion").starts_with("docker://")
        && Version::ALL.iter().any(|version| version.release() == info.text("kubeletVersion"))
}
