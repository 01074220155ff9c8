//! A pod's RuntimeClass exists, and gives it its overhead, its node selector and its tolerations.

use coracle_api::{ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::resources::PODS;

pub(super) struct RuntimeClass;

impl Plugin for RuntimeClass {
    fn mutate(&self, cluster: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        if !review.creates(&PODS) || !pod.has("spec.runtimeClassName") {
            return Ok(());
        }
        let class = class(cluster, review, pod)?;
        if class.has("overhead.podFixed") {
            pod.set_default("spec.overhead", class.at("overhead.podFixed").clone());
            compare_overhead(review, pod, &class)?;
        }
        for (key, value) in class.map("scheduling.nodeSelector") {
            let own = &pod.at("spec.nodeSelector")[key];
            if !own.is_null() && own != value {
                let why =
                    format!("conflict: spec.nodeSelector[{key}] is {own}, but the pod's RuntimeClass gives {value}");
                return Err(review.forbid(pod, why));
            }
            pod["spec"]["nodeSelector"][key] = value.clone();
        }
        let tolerations = merge([pod.list("spec.tolerations"), class.list("scheduling.tolerations")].concat());
        if class.has("scheduling") && !tolerations.is_empty() {
            pod.put("spec.tolerations", tolerations);
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, review: &Review, pod: Option<&Value>) -> Result<()> {
        let Some(pod) = pod.filter(|_| review.creates(&PODS)) else { return Ok(()) };
        if !pod.has("spec.overhead") && review.request.sent_empty("spec.overhead") {
            return Err(
                review.forbid(pod, "pod rejected: spec.overhead is given, as {}, and no RuntimeClass defines one")
            );
        }
        if !pod.has("spec.overhead") && !pod.has("spec.runtimeClassName") {
            return Ok(());
        }
        compare_overhead(review, pod, &class(cluster, review, pod)?)
    }
}

/// Null if the pod names none.
fn class(cluster: &ClusterView, review: &Review, pod: &Value) -> Result<Value> {
    let Some(name) = pod.at("spec.runtimeClassName").as_str() else { return Ok(Value::Null) };
    let missing = || review.forbid(pod, format_args!("pod rejected: RuntimeClass {name:?} not found"));
    cluster.reader.get_value("runtimeclasses.node.k8s.io", &ObjectKey::cluster(name))?.ok_or_else(missing)
}

fn compare_overhead(review: &Review, pod: &Value, class: &Value) -> Result<()> {
    let amounts =
        |of: &Value, path| Vec::from_iter(of.map(path).map(|(name, amount)| (name.to_owned(), amount.quantity(""))));
    if amounts(pod, "spec.overhead") == amounts(class, "overhead.podFixed") {
        return Ok(());
    }
    Err(review.forbid(pod, "pod rejected: spec.overhead may only be the Overhead that the pod's RuntimeClass defines"))
}

/// Without those that another makes needless.
pub(super) fn merge(all: Vec<Value>) -> Vec<Value> {
    let mut kept: Vec<Value> = Vec::new();
    for toleration in all {
        if !kept.iter().any(|wider| includes(wider, &toleration)) {
            kept.retain(|narrower| !includes(&toleration, narrower));
            kept.push(toleration);
        }
    }
    kept
}

pub(super) fn includes(wide: &Value, narrow: &Value) -> bool {
    let (exists, same) = (wide["operator"] == "Exists", |field| wide[field] == narrow[field]);
    let seconds = |toleration: &Value| toleration["tolerationSeconds"].as_i64().unwrap_or(i64::MAX);
    wide == narrow
        || ((same("key") || (exists && !wide.has("key")))
            && (same("effect") || !wide.has("effect"))
            && (wide["effect"] != "NoExecute" || seconds(narrow) <= seconds(wide))
            && (exists || (narrow["operator"] == "Equal" && same("value"))))
}
