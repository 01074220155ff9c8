//! The NodeRestriction plugin. A node may write only its own objects, and may not change the labels and taints that
//! would attract other pods to it.

use coracle_api::{Gate, ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::authz::{is_node_lease, token_audiences};
use crate::object::Metadata;

/// The labels in Kubernetes' reserved domains that a node may set. It may also set any label in
/// `KUBELET_LABEL_DOMAINS`.
const KUBELET_LABELS: [&str; 10] = [
    "kubernetes.io/hostname",
    "kubernetes.io/arch",
    "kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
];
const KUBELET_LABEL_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];

pub(super) struct NodeRestriction {
    /// The API server's own audiences.
    pub(super) audiences: Vec<String>,
}

impl Plugin for NodeRestriction {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let request = attributes.request;
        let old = attributes.old;
        let Some(node) = request.context.user.as_node() else { return Ok(()) };
        let Some(target) = old.or(object) else { return Ok(()) };
        let resource = request.resource();
        let error = match (&*resource.group, &*resource.plural, request.subresource_name()) {
            ("", "nodes", _) => admit_node(node, target, old, object),
            ("", "pods", "eviction") => {
                let pod = cluster.reader.get_value("pods", &request.key)?;
                pod.and_then(|pod| admit_pod(node, Some(&pod), None))
            }
            ("", "pods", _) => admit_pod(node, old, object),
            ("", "serviceaccounts", "token") => {
                let pod = ObjectKey::new(attributes.namespace(), target.text("spec.boundObjectRef.name"));
                let pod = cluster.reader.get_value("pods", &pod)?;
                let restricts_audiences = cluster.profile.has(Gate::ServiceAccountNodeAudienceRestriction);
                match pod.filter(|pod| is_bound_to(target, pod) && pod.text("spec.nodeName") == node) {
                    Some(pod) if restricts_audiences => admit_audiences(target, &pod, &self.audiences),
                    Some(_) => None,
                    None => {
                        Some("can only request a token that is bound to one of its pods, by name and uid".to_owned())
                    }
                }
            }
            ("certificates.k8s.io", "podcertificaterequests", _) => {
                admit_certificate_request(cluster, node, attributes.namespace(), target)?
            }
            ("coordination.k8s.io", "leases", _) => (!is_node_lease(node, attributes.namespace(), target.name()))
                .then(|| "can only access its own lease".to_owned()),
            ("" | "events.k8s.io", "events", _) => {
                let is_own =
                    |event: &Value| ["source.host", "reportingInstance"].iter().any(|at| event.text(at) == node);
                (!old.into_iter().chain(object).all(is_own))
                    .then(|| "can only write events that name it as their source".to_owned())
            }
            _ => None,
        };
        error.map_or(Ok(()), |why| Err(attributes.forbidden(target, format_args!("node {node:?} {why}"))))
    }
}

/// Returns the reason why the node may not make this write to a Node, if there is one.
fn admit_node(node: &str, target: &Value, old: Option<&Value>, new: Option<&Value>) -> Option<String> {
    if target.name() != node {
        return Some(format!("is not allowed to modify node {:?}", target.name()));
    }
    let new = new?;
    // A reference to a missing owner would make the garbage collector delete the Node, which would remove its taints.
    let immutable: &[&str] =
        if old.is_some() { &["spec.taints", "metadata.ownerReferences"] } else { &["metadata.ownerReferences"] };
    let old = old.unwrap_or(&Value::Null);
    if let Some(field) = immutable.iter().find(|field| old.list(field) != new.list(field)) {
        return Some(format!("is not allowed to modify {field}"));
    }
    let before = old.labels();
    let after = new.labels();
    let mut changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
    changed.find(|key| is_reserved(key)).map(|key| format!("is not allowed to modify the label {key}"))
}

fn is_reserved(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    let is_under =
        |parent: &&str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    RESERVED_DOMAINS.iter().any(is_under)
        && !KUBELET_LABEL_DOMAINS.iter().any(is_under)
        && !KUBELET_LABELS.contains(&label)
}

/// Returns the reason why the node may not make this write to a pod, if there is one.
fn admit_pod(node: &str, old: Option<&Value>, new: Option<&Value>) -> Option<String> {
    let Some(old) = old else { return Some("is not allowed to create pods".to_owned()) };
    if old.text("spec.nodeName") != node {
        return Some("can only change pods with spec.nodeName set to itself".to_owned());
    }
    // Labels could put the pod behind any Service, and the other fields could extend what the node is allowed to read.
    let immutable = ["metadata.labels", "metadata.ownerReferences", "spec", "status.resourceClaimStatuses"];
    let new = new?;
    immutable.iter().find(|field| old.at(field) != new.at(field)).map(|field| format!("cannot update {field} of a pod"))
}

/// Returns the reason why the node may not write this PodCertificateRequest, if there is one. A signer believes what
/// the request says about its node, its pod and its service account.
fn admit_certificate_request(
    cluster: &ClusterView,
    node: &str,
    namespace: &str,
    request: &Value,
) -> Result<Option<String>> {
    let spec = request.at("spec");
    let find = |collection, namespace: &str, name: &str, uid: &str| -> Result<Option<Value>> {
        let found = cluster.reader.get_value(collection, &ObjectKey::new(namespace, spec.text(name)))?;
        Ok(found.filter(|object| object.uid() == spec.text(uid)))
    };
    let pod = find("pods", namespace, "podName", "podUID")?.unwrap_or_default();
    let why = if spec.text("nodeName") != node {
        "with spec.nodeName set to itself"
    } else if find("nodes", "", "nodeName", "nodeUID")?.is_none() {
        "with spec.nodeUID set to its own uid"
    } else if pod.text("spec.nodeName") != node {
        "for one of its own pods, by name and uid"
    } else if pod["metadata"]["annotations"].get("kubernetes.io/config.mirror").is_some() {
        "for a pod that is not a mirror pod"
    } else if pod.text("spec.serviceAccountName") != spec.text("serviceAccountName") {
        "for the pod's own service account"
    } else if find("serviceaccounts", namespace, "serviceAccountName", "serviceAccountUID")?.is_none() {
        "for a service account that exists with the uid in the request"
    } else {
        return Ok(None);
    };
    Ok(Some(format!("can only request a certificate {why}")))
}

fn is_bound_to(token_request: &Value, pod: &Value) -> bool {
    let bound = token_request.at("spec.boundObjectRef");
    bound.text("kind") == "Pod" && bound.text("uid") == pod.uid()
}

/// Returns the reason why a node may not request the audiences of this token for the pod, if there is one.
fn admit_audiences(request: &Value, pod: &Value, api_audiences: &[String]) -> Option<String> {
    // A request without audiences is for the API server. A projected volume expresses that with an empty audience.
    let requested = request.list("spec.audiences");
    let mut requested = requested.iter().map(|audience| audience.text("")).chain(requested.is_empty().then_some(""));
    let is_own =
        |audience: &str| audience.is_empty() || api_audiences.iter().any(|api_audience| api_audience == audience);
    let unused = requested.find(|requested| {
        !token_audiences(pod).any(|mounted| mounted == *requested || (is_own(mounted) && is_own(requested)))
    });
    unused.map(|audience| format!("cannot request a token for the audience {audience:?}, because the pod mounts none"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_sets_any_label_but_those_that_kubernetes_reserves() {
        for (label, reserved) in [
            ("disk", false),
            ("example.com/kubernetes.io", false),
            ("notkubernetes.io/a", false),
            ("topology.kubernetes.io/zone", false),
            ("a.node.kubernetes.io/b", false),
            ("node-role.kubernetes.io/control-plane", true),
            ("node-restriction.kubernetes.io/secure", true),
            ("a.k8s.io/b", true),
        ] {
            assert_eq!(is_reserved(label), reserved, "{label}");
        }
    }
}
