//! The ServiceAccount plugin. It checks that a new pod's service account exists, and adds the account's token volume
//! and image pull secrets to the pod.

use std::sync::LazyLock;

use coracle_api::{ObjectKey, Result};
use coracle_json::{Value, json};

use super::containers::containers_mut;
use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::{Metadata, generate_name, push};
use crate::resources::PODS;

const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

/// The source of the token volume, which all pods share. It is in its stored form, so later steps do not normalise it.
static PROJECTION: LazyLock<Value> = LazyLock::new(|| {
    let namespace = json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [namespace]}},
    ]);
    Value::from_stored(&json!({"sources": sources, "defaultMode": 420}).to_string()).unwrap_or_default()
});

pub(super) struct ServiceAccount;

impl Plugin for ServiceAccount {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !attributes.is_create_of(&PODS) || !pod.meta("annotations")["kubernetes.io/config.mirror"].is_null() {
            return Ok(());
        }
        let key =
            ObjectKey::new(attributes.namespace(), pod["spec"]["serviceAccountName"].as_str().unwrap_or("default"));
        let account = cluster.reader.get_value("serviceaccounts", &key)?.ok_or_else(|| {
            attributes.forbidden(
                pod,
                format_args!("error looking up service account {key}: serviceaccount {:?} not found", key.name),
            )
        })?;
        let spec = &mut pod["spec"];
        spec["serviceAccountName"] = json!(key.name);
        spec["serviceAccount"] = json!(key.name);
        if spec["imagePullSecrets"].is_null() && !account["imagePullSecrets"].is_null() {
            spec["imagePullSecrets"] = account["imagePullSecrets"].clone();
        }
        if [&*spec, &account].iter().find_map(|each| each["automountServiceAccountToken"].as_bool()).unwrap_or(true) {
            mount_token(pod);
        }
        Ok(())
    }
}

/// Mounts the token in each container that has nothing at the standard path, and adds the projected volume if needed.
fn mount_token(pod: &mut Value) {
    let names = pod["spec"]["volumes"].items().iter().filter_map(|volume| volume["name"].as_str());
    let existing = names.map(str::to_owned).find(|name| name.starts_with(VOLUME_PREFIX));
    let name = existing.clone().unwrap_or_else(|| generate_name(VOLUME_PREFIX));
    let mut is_mounted = false;
    for (_, container) in containers_mut(pod) {
        if !container["volumeMounts"].items().iter().any(|mount| mount["mountPath"] == MOUNT_PATH) {
            push(&mut container["volumeMounts"], json!({"name": name, "readOnly": true, "mountPath": MOUNT_PATH}));
            is_mounted = true;
        }
    }
    if is_mounted && existing.is_none() {
        push(&mut pod["spec"]["volumes"], json!({"name": name, "projected": *PROJECTION}));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shared_projection_is_in_normal_form() {
        let schema = coracle_schema::builtin::find("api.core.v1.ProjectedVolumeSource").unwrap();
        let projection: Value = PROJECTION.to_string().parse().unwrap();
        assert!(projection.is_object() && coracle_schema::is_normal(schema, &projection));
    }
}
