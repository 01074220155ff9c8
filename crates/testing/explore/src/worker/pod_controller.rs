//! Finds the controller among the workloads of `-f`, when it runs in a pod.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use coracle_api::ObjectKey;
use coracle_registry::storage::Reader;
use serde_json::Value;

use super::observer::read_object;
use crate::options::PodController;

/// The collections of the objects that keep a pod running, and where each has the pod's spec.
const WORKLOADS: [(&str, &str); 5] = [
    ("deployments.apps", "/spec/template/spec"),
    ("statefulsets.apps", "/spec/template/spec"),
    ("daemonsets.apps", "/spec/template/spec"),
    ("replicasets.apps", "/spec/template/spec"),
    ("pods", "/spec"),
];

fn objects(reader: &Reader, collection: &str) -> impl Iterator<Item = Value> + use<> {
    reader.all(collection, None).into_iter().map(|record| read_object(&record.body.bytes()))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns the ServiceAccount of a pod spec that keeps a mapped image running.
fn account_of(controller: &PodController, object: &Value, spec: &Value) -> Option<ObjectKey> {
    let mut images = items(&spec["containers"]).filter_map(|container| container["image"].as_str());
    let is_candidate =
        spec["restartPolicy"] == "Always" && images.any(|image| coracle_exec::is_mapped(&controller.mappings, image));
    let name = spec["serviceAccountName"].as_str().unwrap_or("default");
    object["metadata"]["namespace"].as_str().filter(|_| is_candidate).map(|namespace| ObjectKey::new(namespace, name))
}

/// Returns the controller's ServiceAccount, by which its requests are recognised. `named` chooses among several.
pub(super) fn find_account(controller: &PodController, reader: &Reader, named: Option<ObjectKey>) -> Result<ObjectKey> {
    let mut accounts = BTreeSet::new();
    for (collection, pointer) in WORKLOADS {
        accounts.extend(
            objects(reader, collection).filter_map(|object| account_of(controller, &object, object.pointer(pointer)?)),
        );
    }
    let list = Vec::from_iter(accounts.iter().map(ToString::to_string)).join(", ");
    match (named, accounts.first()) {
        (_, None) => {
            bail!("no workload of -f runs an image of --exec, so there is no controller: add its Deployment to -f")
        }
        (Some(named), _) if accounts.contains(&named) => Ok(named),
        (Some(named), _) => bail!("--service-account {named}: the images of --exec run as {list}"),
        (None, Some(only)) if accounts.len() == 1 => Ok(only.clone()),
        (None, _) => bail!("the images of --exec run as {list}: choose the controller with --service-account"),
    }
}

/// Returns whether one of the controller's pods is ready, so that its Service leads to it.
pub(super) fn has_ready_pod(controller: &PodController, reader: &Reader, account: &ObjectKey) -> bool {
    let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    let is_controller = |pod: &Value| account_of(controller, pod, &pod["spec"]).as_ref() == Some(account);
    objects(reader, "pods").filter(is_controller).any(|pod| items(&pod["status"]["conditions"]).any(is_ready))
}

/// Returns the cluster's warning events, which say why a pod does not start.
pub(super) fn warnings(reader: &Reader) -> Vec<String> {
    let describe = |event: Value| {
        let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        format!("{} {}: {}", text("/reason"), text("/involvedObject/name"), text("/message"))
    };
    objects(reader, "events").filter(|event| event["type"] == "Warning").map(describe).collect()
}
