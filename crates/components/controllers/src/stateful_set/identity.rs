//! Derives a pod's identity from its ordinal: its name, labels, host name and volumes.

use std::ops::Range;

use coracle_api::Labels;
use coracle_objects::{Pod, StatefulSet};
use serde_json::{Value, json};

use crate::template;
use crate::workload::{ControllerRevision, REVISION_LABEL};

/// Returns the ordinals that should have a pod.
pub(super) fn ordinals(set: &StatefulSet) -> Range<i64> {
    let start = i64::from(set.spec.ordinals.start);
    start..start + i64::from(set.spec.replicas)
}

/// Returns the pod's ordinal, or `None` if its name is not one that this set gives out.
pub(super) fn ordinal(set_name: &str, pod: &Pod) -> Option<i64> {
    let (prefix, suffix) = pod.metadata.name.rsplit_once('-')?;
    suffix.parse().ok().filter(|ordinal: &i64| prefix == set_name && ordinal.to_string() == suffix)
}

pub(super) fn pod_name(set: &StatefulSet, ordinal: i64) -> String {
    format!("{}-{ordinal}", set.metadata.name)
}

/// Returns what the names of a template's claims have before their ordinals.
pub(super) fn claim_prefix(set: &StatefulSet, claim_template: &Value) -> String {
    format!("{}-{}", claim_template["metadata"]["name"].as_str().unwrap_or_default(), set.metadata.name)
}

pub(super) fn claim_name(set: &StatefulSet, claim_template: &Value, ordinal: i64) -> String {
    format!("{}-{ordinal}", claim_prefix(set, claim_template))
}

pub(super) fn labels(set: &StatefulSet, ordinal: i64) -> Labels {
    Labels::from([
        ("statefulset.kubernetes.io/pod-name".to_owned(), pod_name(set, ordinal)),
        ("apps.kubernetes.io/pod-index".to_owned(), ordinal.to_string()),
    ])
}

pub(super) fn pod(set: &StatefulSet, ordinal: i64, revision: &ControllerRevision) -> Value {
    let mut pod = template::pod(set, revision.template());
    labels(set, ordinal).iter().for_each(|(name, value)| template::set_label(&mut pod, name, value));
    template::set_label(&mut pod, REVISION_LABEL, &revision.metadata.name);
    *template::field(&mut pod, &["metadata", "name"]) = pod_name(set, ordinal).into();
    *template::field(&mut pod, &["spec", "hostname"]) = pod_name(set, ordinal).into();
    *template::field(&mut pod, &["spec", "subdomain"]) = set.spec.service_name.clone().into();

    let claims = &set.spec.volume_claim_templates;
    let claimed = claims.iter().map(|claim| {
        json!({"name": claim["metadata"]["name"], "persistentVolumeClaim": {"claimName": claim_name(set, claim, ordinal)}})
    });
    template::edit_list(&mut pod, &["spec", "volumes"], |volumes| {
        volumes.retain(|volume| claims.iter().all(|claim| claim["metadata"]["name"] != volume["name"]));
        volumes.splice(..0, claimed);
    });
    pod
}
