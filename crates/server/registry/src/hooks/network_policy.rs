//! Warns that a NetworkPolicy is not enforced, in a cluster whose pods run on Docker and so have real traffic.

use std::sync::Arc;

use coracle_api::{Revision, Version};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use coracle_store::Record;
use foldhash::HashMap;
use parking_lot::Mutex;

use crate::hooks::KindHooks;
use crate::object::Object;
use crate::request::Request;
use crate::storage::Reader;

pub(super) struct NetworkPolicyHooks {
    reader: Reader,
    /// Whether each Node runs on Docker, by its revision. This saves parsing thousands of simulated nodes each time.
    is_docker_node: Mutex<HashMap<Revision, bool>>,
}

impl NetworkPolicyHooks {
    pub(super) fn new(reader: Reader) -> Self {
        Self { reader, is_docker_node: Mutex::default() }
    }

    fn has_docker_node(&self) -> bool {
        let mut known = self.is_docker_node.lock();
        let classify = |node: Arc<Record>| {
            let cached = known.get(&node.revision).copied();
            (node.revision, cached.unwrap_or_else(|| Object(node).value().is_ok_and(|node| runs_on_docker(&node))))
        };
        *known = self.reader.all("nodes", None).into_iter().map(classify).collect();
        known.values().any(|is_docker| *is_docker)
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
