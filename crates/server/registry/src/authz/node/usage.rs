//! Which objects a node's pods use.

use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::object::{Metadata, Object};
use crate::storage::Reader;

const CLAIMS: &str = "persistentvolumeclaims";

/// Whether a pod on the node refers to the named object.
pub(super) fn is_used(reader: &Reader, node: &str, resource: &str, namespace: &str, name: &str) -> bool {
    if namespace.is_empty() || name.is_empty() {
        return false;
    }
    let pods = reader.pods_on(node, Some(namespace));
    pods.into_iter().any(|pod| Object(pod).value().is_ok_and(|pod| uses(&pod, resource, name)))
}

fn uses(pod: &Value, resource: &str, name: &str) -> bool {
    let volumes = || pod.list("spec.volumes").iter();
    let containers = || {
        ["spec.initContainers", "spec.containers", "spec.ephemeralContainers"].into_iter().flat_map(|at| pod.list(at))
    };
    let in_containers = |list: &str, path: &str| {
        containers().flat_map(|reference| reference.list(list)).any(|item| item.text(path) == name)
    };
    let in_volumes = |path: &str| volumes().any(|volume| volume.text(path) == name);
    let in_projections = |path: &str| projections(pod).any(|source| source.text(path) == name);
    match resource {
        "secrets" => {
            pod.list("spec.imagePullSecrets").iter().any(|secret| secret.text("name") == name)
                || in_containers("env", "valueFrom.secretKeyRef.name")
                || in_containers("envFrom", "secretRef.name")
                || in_volumes("secret.secretName")
                || in_projections("secret.name")
        }
        "configmaps" => {
            in_containers("env", "valueFrom.configMapKeyRef.name")
                || in_containers("envFrom", "configMapRef.name")
                || in_volumes("configMap.name")
                || in_projections("configMap.name")
        }
        CLAIMS => {
            let volume_name = name.strip_prefix(pod.name()).and_then(|rest| rest.strip_prefix('-'));
            in_volumes("persistentVolumeClaim.claimName")
                || volumes().any(|volume| volume.has("ephemeral") && volume_name == Some(volume.text("name")))
        }
        "resourceclaims" => ["spec.resourceClaims", "status.resourceClaimStatuses"]
            .into_iter()
            .flat_map(|at| pod.list(at))
            .any(|claim| claim.text("resourceClaimName") == name),
        "serviceaccounts" => pod.text("spec.serviceAccountName") == name,
        _ => false,
    }
}

fn projections(pod: &Value) -> impl Iterator<Item = &Value> {
    pod.list("spec.volumes").iter().flat_map(|volume| volume.list("projected.sources"))
}

/// Returns the audience of each service account token that the pod mounts. An empty audience means the API server.
pub(crate) fn token_audiences(pod: &Value) -> impl Iterator<Item = &str> {
    projections(pod).filter_map(|source| source.get("serviceAccountToken")).map(|token| token.text("audience"))
}

#[cfg(test)]
mod tests {
    use coracle_json::json;

    use super::*;

    #[test]
    fn a_pod_uses_what_it_names_as_that_kind_and_no_other() {
        let reference = json!({"name": "p-x"});
        let volume = |volume: Value| json!({"volumes": [volume]});
        for (spec, used) in [
            (json!({"imagePullSecrets": [reference]}), "secrets"),
            (json!({"containers": [{"env": [{"valueFrom": {"secretKeyRef": reference}}]}]}), "secrets"),
            (json!({"ephemeralContainers": [{"envFrom": [{"secretRef": reference}]}]}), "secrets"),
            (volume(json!({"secret": {"secretName": "p-x"}})), "secrets"),
            (volume(json!({"projected": {"sources": [{"secret": reference}]}})), "secrets"),
            (json!({"initContainers": [{"env": [{"valueFrom": {"configMapKeyRef": reference}}]}]}), "configmaps"),
            (json!({"containers": [{"envFrom": [{"configMapRef": reference}]}]}), "configmaps"),
            (volume(json!({"configMap": reference})), "configmaps"),
            (volume(json!({"projected": {"sources": [{"configMap": reference}]}})), "configmaps"),
            (volume(json!({"persistentVolumeClaim": {"claimName": "p-x"}})), CLAIMS),
            (volume(json!({"name": "x", "ephemeral": {}})), CLAIMS),
            (json!({"resourceClaims": [{"resourceClaimName": "p-x"}]}), "resourceclaims"),
            (json!({"serviceAccountName": "p-x"}), "serviceaccounts"),
            (json!({"containers": [{"name": "p-x", "env": [{"name": "p-x", "value": "p-x"}]}]}), ""),
            (volume(json!({"name": "x", "emptyDir": {}})), ""),
        ] {
            let pod = json!({"metadata": {"name": "p"}, "spec": spec});
            for resource in ["secrets", "configmaps", CLAIMS, "resourceclaims", "serviceaccounts"] {
                assert_eq!(uses(&pod, resource, "p-x"), resource == used, "{resource} in {spec}");
            }
        }
    }
}
