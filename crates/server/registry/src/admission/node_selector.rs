//! The PodNodeSelector plugin. It merges the selector in a namespace's annotation into the node selector of each new
//! pod.

use coracle_api::{Reason, Result, Status, names};
use coracle_json::Value;

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::resources::PODS;

const ANNOTATION: &str = "scheduler.alpha.kubernetes.io/node-selector";

pub(super) struct PodNodeSelector;

impl Plugin for PodNodeSelector {
    fn mutate(&self, cluster: &ClusterView, attributes: &Attributes, pod: &mut Value) -> Result<()> {
        for (key, value) in required_labels(cluster, attributes, pod)? {
            pod["spec"]["nodeSelector"][&key] = value.into();
        }
        Ok(())
    }

    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, pod: Option<&Value>) -> Result<()> {
        pod.map_or(Ok(()), |pod| required_labels(cluster, attributes, pod).map(drop))
    }
}

/// Returns the node labels that the namespace requires. It fails if the pod selects a different value for one of them.
fn required_labels(cluster: &ClusterView, attributes: &Attributes, pod: &Value) -> Result<Vec<(String, String)>> {
    if !attributes.is_create_of(&PODS) {
        return Ok(Vec::new());
    }
    let selector = attributes.namespace_annotation(cluster, ANNOTATION)?.unwrap_or_default();
    let label = |pair: &str| {
        let (key, value) = pair.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        let is_valid = names::qualified_name(key).is_empty() && names::label_value(value).is_empty();
        is_valid.then(|| (key.to_owned(), value.to_owned()))
    };
    let labels: Option<Vec<_>> = selector.split(',').filter(|_| !selector.is_empty()).map(label).collect();
    let labels = labels
        .ok_or_else(|| Status::new(Reason::Unknown, format_args!("invalid selector in {ANNOTATION}: {selector}")))?;
    let pod_selector = pod.at("spec.nodeSelector");
    if labels.iter().any(|(key, value)| pod_selector[key].as_str().is_some_and(|pod_selector| pod_selector != value)) {
        let why = "pod node label selector conflicts with its namespace node label selector";
        return Err(attributes.forbidden(pod, why));
    }
    Ok(labels)
}
