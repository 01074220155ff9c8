//! The RuntimeClass plugin. It checks that a pod's RuntimeClass exists, and copies the overhead, the node selector and
//! the tolerations of the class to the pod.

use coracle_api::{ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::resources::PODS;

pub(super) struct RuntimeClass;

impl Plugin for RuntimeClass {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        if !attributes.is_create_of(&PODS) || !pod.has("spec.runtimeClassName") {
            return Ok(());
        }
        let class = get_runtime_class(cluster, attributes, pod)?;
        if class.has("overhead.podFixed") {
            pod.set_default("spec.overhead", class.at("overhead.podFixed").clone());
            validate_overhead(attributes, pod, &class)?;
        }
        for (key, value) in class.map("scheduling.nodeSelector") {
            let pod_value = &pod.at("spec.nodeSelector")[key];
            if !pod_value.is_null() && pod_value != value {
                let why = format!(
                    "conflict: spec.nodeSelector[{key}] is {pod_value}, but the pod's RuntimeClass gives {value}"
                );
                return Err(attributes.forbidden(pod, why));
            }
            pod["spec"]["nodeSelector"][key] = value.clone();
        }
        let tolerations =
            merge_tolerations([pod.list("spec.tolerations"), class.list("scheduling.tolerations")].concat());
        if class.has("scheduling") && !tolerations.is_empty() {
            pod.put("spec.tolerations", tolerations);
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|_| attributes.is_create_of(&PODS)) else { return Ok(()) };
        if !pod.has("spec.overhead") && attributes.request.sent_empty("spec.overhead") {
            return Err(attributes
                .forbidden(pod, "pod rejected: spec.overhead is given, as {}, and no RuntimeClass defines one"));
        }
        if !pod.has("spec.overhead") && !pod.has("spec.runtimeClassName") {
            return Ok(());
        }
        validate_overhead(attributes, pod, &get_runtime_class(cluster, attributes, pod)?)
    }
}

/// Returns the pod's RuntimeClass, or null if the pod names none.
fn get_runtime_class(cluster: &ClusterView, attributes: &Attributes, pod: &Value) -> Result<Value> {
    let Some(name) = pod.at("spec.runtimeClassName").as_str() else { return Ok(Value::Null) };
    let missing = || attributes.forbidden(pod, format_args!("pod rejected: RuntimeClass {name:?} not found"));
    cluster.reader.get_value("runtimeclasses.node.k8s.io", &ObjectKey::cluster(name))?.ok_or_else(missing)
}

fn validate_overhead(attributes: &Attributes, pod: &Value, class: &Value) -> Result<()> {
    let amounts =
        |of: &Value, path| Vec::from_iter(of.map(path).map(|(name, amount)| (name.to_owned(), amount.quantity(""))));
    if amounts(pod, "spec.overhead") == amounts(class, "overhead.podFixed") {
        return Ok(());
    }
    Err(attributes
        .forbidden(pod, "pod rejected: spec.overhead may only be the Overhead that the pod's RuntimeClass defines"))
}

/// Removes each toleration that another one in the list already covers.
pub(super) fn merge_tolerations(all: Vec<Value>) -> Vec<Value> {
    let mut kept: Vec<Value> = Vec::new();
    for toleration in all {
        if !kept.iter().any(|wider| is_superset(wider, &toleration)) {
            kept.retain(|narrower| !is_superset(&toleration, narrower));
            kept.push(toleration);
        }
    }
    kept
}

/// Whether `superset` tolerates every taint that `subset` does, for at least as long.
pub(super) fn is_superset(superset: &Value, subset: &Value) -> bool {
    let exists = superset["operator"] == "Exists";
    let same = |field| superset[field] == subset[field];
    let seconds = |toleration: &Value| toleration["tolerationSeconds"].as_i64().unwrap_or(i64::MAX);
    superset == subset
        || ((same("key") || (exists && !superset.has("key")))
            && (same("effect") || !superset.has("effect"))
            && (superset["effect"] != "NoExecute" || seconds(subset) <= seconds(superset))
            && (exists || (subset["operator"] == "Equal" && same("value"))))
}
