//! A pod runs as a service account that exists, and gets its token and its pull secrets.

use coracle_api::{ObjectKey, Result};
use coracle_json::{Value, json};

use super::containers::containers_mut;
use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::object::{Metadata, generate_name, push};
use crate::resources::PODS;

const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub(super) struct ServiceAccount;

impl Plugin for ServiceAccount {
    fn mutate(&self, cluster: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        if !review.creates(&PODS) || !pod.meta("annotations")["kubernetes.io/config.mirror"].is_null() {
            return Ok(());
        }
        let key = ObjectKey::new(review.namespace(), pod["spec"]["serviceAccountName"].as_str().unwrap_or("default"));
        let account = cluster.reader.get_value("serviceaccounts", &key)?.ok_or_else(|| {
            review.forbid(
                pod,
                format_args!("error looking up service account {key}: serviceaccount {:?} not found", key.name),
            )
        })?;
        let spec = &mut pod["spec"];
        (spec["serviceAccountName"], spec["serviceAccount"]) = (json!(key.name), json!(key.name));
        if spec["imagePullSecrets"].is_null() && !account["imagePullSecrets"].is_null() {
            spec["imagePullSecrets"] = account["imagePullSecrets"].clone();
        }
        if [&*spec, &account].iter().find_map(|each| each["automountServiceAccountToken"].as_bool()).unwrap_or(true) {
            mount_token(pod);
        }
        Ok(())
    }
}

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
        let namespace =
            json!({"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}});
        let sources = json!([
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [namespace]}},
        ]);
        push(&mut pod["spec"]["volumes"], json!({"name": name, "projected": {"sources": sources, "defaultMode": 420}}));
    }
}
