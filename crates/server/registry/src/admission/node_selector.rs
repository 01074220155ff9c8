//! A namespace's annotation adds to the node selector of each new pod in it.

use coracle_api::{Reason, Result, Status, names};
use coracle_json::Value;

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::resources::PODS;

const ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";

pub(super) struct PodNodeSelector;

impl Plugin for PodNodeSelector {
    fn mutate(&self, cluster: &ClusterView, review: &Review, pod: &mut Value) -> Result<()> {
        for (key, value) in required_labels(cluster, review, pod)? {
            pod["spec"]["nodeSelector"][&key] = value.into();
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, review: &Review, pod: Option<&Value>) -> Result<()> {
        pod.map_or(Ok(()), |pod| required_labels(cluster, review, pod).map(drop))
    }
}

/// The namespace's labels, unless the pod asks for another value of one.
fn required_labels(cluster: &ClusterView, review: &Review, pod: &Value) -> Result<Vec<(String, String)>> {
    if !review.creates(&PODS) {
        return Ok(Vec::new());
    }
    let selector = review.namespace_annotation(cluster, ANNOTATION)?.unwrap_or_default();
    let label = |pair: &str| {
        let (key, value) = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        let is_valid = names::qualified_name(key).is_empty() && names::label_value(value).is_empty();
        is_valid.then(|| (key.to_owned(), value.to_owned()))
    };
    let labels: Option<Vec<_>> = selector.split(',').filter(|_| !selector.is_empty()).map(label).collect();
    let labels = labels
        .ok_or_else(|| Status::new(Reason::Unknown, format_args!("invalid selector in {ANNOTATION}: {selector}")))?;
    let own = pod.at("spec.nodeSelector");
    if labels.iter().any(|(key, value)| own[key].as_str().is_some_and(|own| own != value)) {
        let why = "pod node label selector conflicts with its namespace node label selector";
        return Err(review.forbid(pod, why));
    }
    Ok(labels)
}
