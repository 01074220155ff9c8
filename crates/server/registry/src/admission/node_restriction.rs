//! A node writes only its own objects, and nothing in them that would draw other pods to it.

use coracle_api::{ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::authz::{is_lease_of, token_audiences};
use crate::object::Metadata;

/// The labels in Kubernetes' own domains that describe a machine. Those under `OPEN_DOMAINS` are a node's too.
const MACHINE_LABELS: [&str; 10] = [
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
const OPEN_DOMAINS: [&str; 2] = ["kubelet.kubernetes.io", "node.kubernetes.io"];
const RESERVED_DOMAINS: [&str; 2] = ["kubernetes.io", "k8s.io"];

pub(super) struct NodeRestriction {
    /// The API server's own audiences.
    pub(super) audiences: Vec<String>,
}

impl Plugin for NodeRestriction {
    fn validate(&self, cluster: &ClusterView, review: &Review, object: Option<&Value>) -> Result<()> {
        let (request, old) = (review.request, review.old);
        let (Some(node), Some(subject)) = (request.context.user.as_node(), old.or(object)) else { return Ok(()) };
        let resource = request.resource();
        let refusal = match (&*resource.group, &*resource.plural, request.subresource_name()) {
            ("", "nodes", _) => of_node(node, subject, old, object),
            ("", "pods", "eviction") => {
                let pod = cluster.reader.get_value("pods", &request.key)?;
                pod.and_then(|pod| of_pod(node, Some(&pod), None))
            }
            ("", "pods", _) => of_pod(node, old, object),
            ("", "serviceaccounts", "token") => {
                let pod = ObjectKey::new(review.namespace(), subject.text("spec.boundObjectRef.name"));
                of_token(node, subject, cluster.reader.get_value("pods", &pod)?.as_ref(), &self.audiences)
            }
            ("coordination.k8s.io", "leases", _) => (!is_lease_of(node, review.namespace(), subject.name()))
                .then(|| "can only access its own lease".to_owned()),
            ("" | "events.k8s.io", "events", _) => {
                let is_own =
                    |event: &Value| ["source.host", "reportingInstance"].iter().any(|at| event.text(at) == node);
                (!old.into_iter().chain(object).all(is_own))
                    .then(|| "can only write events that name it as their source".to_owned())
            }
            _ => None,
        };
        refusal.map_or(Ok(()), |why| Err(review.forbid(subject, format_args!("node {node:?} {why}"))))
    }
}

fn of_node(node: &str, subject: &Value, old: Option<&Value>, new: Option<&Value>) -> Option<String> {
    if subject.name() != node {
        return Some(format!("is not allowed to modify node {:?}", subject.name()));
    }
    let new = new?;
    // An owner that is gone would have the garbage collector delete the node, and its taints with it.
    let fixed: &[&str] =
        if old.is_some() { &["spec.taints", "metadata.ownerReferences"] } else { &["metadata.ownerReferences"] };
    let old = old.unwrap_or(&Value::Null);
    if let Some(field) = fixed.iter().find(|field| old.list(field) != new.list(field)) {
        return Some(format!("is not allowed to modify {field}"));
    }
    let (before, after) = (old.labels(), new.labels());
    let mut changed = before.keys().chain(after.keys()).filter(|key| before.get(*key) != after.get(*key));
    changed.find(|key| is_reserved(key)).map(|key| format!("is not allowed to modify the label {key}"))
}

fn is_reserved(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    let is_under =
        |parent: &&str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    RESERVED_DOMAINS.iter().any(is_under) && !OPEN_DOMAINS.iter().any(is_under) && !MACHINE_LABELS.contains(&label)
}

fn of_pod(node: &str, old: Option<&Value>, new: Option<&Value>) -> Option<String> {
    let Some(old) = old else { return Some("is not allowed to create pods".to_owned()) };
    if old.text("spec.nodeName") != node {
        return Some("can only change pods with spec.nodeName set to itself".to_owned());
    }
    // Labels would put a pod behind any Service, and the others would widen what the node may read.
    let fixed = ["metadata.labels", "metadata.ownerReferences", "spec", "status.resourceClaimStatuses"];
    let new = new?;
    fixed.iter().find(|field| old.at(field) != new.at(field)).map(|field| format!("cannot update {field} of a pod"))
}

fn of_token(node: &str, request: &Value, pod: Option<&Value>, own_audiences: &[String]) -> Option<String> {
    let bound = request.at("spec.boundObjectRef");
    let is_bound = |pod: &&Value| {
        bound.text("kind") == "Pod" && bound.text("uid") == pod.uid() && pod.text("spec.nodeName") == node
    };
    let Some(pod) = pod.filter(is_bound) else {
        return Some("can only request a token that is bound to one of its pods, by name and uid".to_owned());
    };
    // A request without audiences is for the API server's, which a mount names by leaving its audience empty.
    let asked = request.list("spec.audiences");
    let mut asked = asked.iter().map(|audience| audience.text("")).chain(asked.is_empty().then_some(""));
    let is_own = |audience: &str| audience.is_empty() || own_audiences.iter().any(|own| own == audience);
    let unused = asked
        .find(|asked| !token_audiences(pod).any(|mounted| mounted == *asked || (is_own(mounted) && is_own(asked))));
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
