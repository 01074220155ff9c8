//! The node authorizer, which decides what a node may do without a role. The NodeRestriction admission plugin checks
//! the contents of the node's writes.

mod usage;

use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_objects::Lease;
use coracle_objects::csi::SIMULATED_DRIVER;
use coracle_store::Record;

pub(crate) use self::usage::token_audiences;
use crate::attributes::NODE_NAME;
use crate::authz::AuthorizerAttributes;
use crate::object::Object;
use crate::storage::Reader;

/// Whether a Lease belongs to the node. That is true of its heartbeat Lease, and of the Lease with which its agents
/// elect a leader.
pub(crate) fn is_node_lease(node: &str, namespace: &str, name: &str) -> bool {
    match namespace {
        Lease::NODE_NAMESPACE => name == node,
        "kube-system" => name.strip_prefix("coracle-agent-") == Some(node),
        _ => false,
    }
}

/// Whether the node authorizer allows `node` to do this.
pub(super) fn allows(reader: &Reader, node: &str, attributes: &AuthorizerAttributes) -> bool {
    let AuthorizerAttributes { verb, group, resource, subresource, namespace, name, .. } = *attributes;
    if node.is_empty() {
        return false;
    }
    let pod = || reader.get("pods", &ObjectKey::new(namespace, name));
    let is_own = |record: Arc<Record>| record.summary.field(NODE_NAME) == node;
    match (group, resource, subresource, verb) {
        // The name of a new object is in its body, which only admission sees.
        ("", "nodes", "", "create") => name.is_empty() || name == node,
        ("", "nodes", "" | "status", "get" | "list" | "watch" | "update" | "patch") => name == node,
        ("coordination.k8s.io", "leases", "", "create") if name.is_empty() => {
            [Lease::NODE_NAMESPACE, "kube-system"].contains(&namespace)
        }
        ("coordination.k8s.io", "leases", "", "get" | "create" | "update" | "patch" | "delete") => {
            is_node_lease(node, namespace, name)
        }

        ("", "pods", "", "list" | "watch") => attributes.node == node,
        ("", "pods", "", "get") | ("", "pods", "eviction", "create") => pod().is_some_and(is_own),
        // A write to a pod that has just been deleted is allowed, so that the node gets a 404 instead of a 403.
        ("", "pods", "", "delete") | ("", "pods", "status", "update" | "patch") => {
            !name.is_empty() && pod().is_none_or(is_own)
        }

        ("", "secrets" | "configmaps" | "persistentvolumeclaims", "", "get" | "list" | "watch")
        | ("resource.k8s.io", "resourceclaims", "", "get" | "list" | "watch")
        | ("", "serviceaccounts", "", "get")
        | ("", "serviceaccounts", "token", "create") => usage::is_used(reader, node, resource, namespace, name),
        ("", "persistentvolumes", "", "get") => claim_of(reader, name)
            .is_some_and(|claim| usage::is_used(reader, node, "persistentvolumeclaims", &claim.namespace, &claim.name)),
        // An agent does the CSI driver's job of removing a simulated volume's data, after the last pod has gone.
        ("", "persistentvolumes", "", "list" | "watch") => !name.is_empty() && !has_another_driver(reader, name),

        ("certificates.k8s.io", "podcertificaterequests", "", "create") => true,
        ("certificates.k8s.io", "podcertificaterequests", "", "list" | "watch") => attributes.node == node,
        ("certificates.k8s.io", "podcertificaterequests", "", "get") => reader
            .get("podcertificaterequests.certificates.k8s.io", &ObjectKey::new(namespace, name))
            .is_some_and(is_own),

        ("", "services", "", "get" | "list" | "watch")
        | ("node.k8s.io", "runtimeclasses", "", "get" | "list" | "watch")
        | ("certificates.k8s.io", "clustertrustbundles", "", "get" | "list" | "watch")
        | ("storage.k8s.io", "csidrivers", "", "get" | "list" | "watch")
        | ("discovery.k8s.io", "endpointslices", "", "get" | "list" | "watch")
        | ("" | "events.k8s.io", "events", "", "create" | "update" | "patch") => true,
        _ => false,
    }
}

/// Whether the PersistentVolume exists and is not a simulated one.
fn has_another_driver(reader: &Reader, volume: &str) -> bool {
    let is_simulated = |record| Object(record).value().is_ok_and(|it| it["spec"]["csi"]["driver"] == SIMULATED_DRIVER);
    reader.get("persistentvolumes", &ObjectKey::cluster(volume)).is_some_and(|record| !is_simulated(record))
}

fn claim_of(reader: &Reader, volume: &str) -> Option<ObjectKey> {
    let volume = Object(reader.get("persistentvolumes", &ObjectKey::cluster(volume))?).value().ok()?;
    let claim = &volume["spec"]["claimRef"];
    Some(ObjectKey::new(claim["namespace"].as_str()?, claim["name"].as_str()?))
}
