//! The Pod Security Standards, as a namespace's labels ask for them.

mod checks;
mod standard;

use std::collections::BTreeMap;

use coracle_api::{ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use standard::{Level, Standard};

use crate::admission::plugin::Plugin;
use crate::admission::{ClusterView, Review};
use crate::object::{Metadata, Object};
use crate::resources::{NAMESPACES, PODS};

/// How many of a namespace's pods are looked at when its standard is raised.
const MAX_SURVEYED_PODS: usize = 3000;

pub(super) struct PodSecurity;

impl Plugin for PodSecurity {
    fn validate(&self, cluster: &ClusterView, review: &Review, object: Option<&Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        if review.is_of(&NAMESPACES) {
            return check_namespace(cluster, review, object);
        }
        let request = review.request;
        let pod = match (&*request.served.collection, request.subresource_name()) {
            ("pods", "" | "ephemeralcontainers") if review.old.is_none_or(|old| runs_other_images(object, old)) => {
                object
            }
            ("podtemplates", "") => &object["template"],
            ("cronjobs.batch", "") => object.at("spec.jobTemplate.spec.template"),
            (
                "replicationcontrollers"
                | "replicasets.apps"
                | "deployments.apps"
                | "statefulsets.apps"
                | "daemonsets.apps"
                | "jobs.batch",
                "",
            ) => object.at("spec.template"),
            _ => return Ok(()),
        };
        let Some(namespace) = cluster.reader.get("namespaces", &ObjectKey::cluster(review.namespace())) else {
            return Ok(());
        };
        let labels = &namespace.summary.labels;
        let (enforced, warned) = (Standard::enforced(labels), Standard::warned(labels));
        let faults = |standard: &Standard| {
            let described =
                checks::run(standard.level, standard.minor(), pod).iter().map(ToString::to_string).collect::<Vec<_>>();
            Some(described.join(", ")).filter(|text| !text.is_empty())
        };
        if let Some(faults) = (*request.resource() == PODS).then(|| faults(&enforced)).flatten() {
            return Err(review.forbid(object, format_args!("violates PodSecurity \"{enforced}\": {faults}")));
        }
        if let Some(faults) = faults(&warned) {
            request.warn(&format!("would violate PodSecurity \"{warned}\": {faults}"));
        }
        Ok(())
    }
}

/// Other updates leave a pod alone, so that one from before the labels can still be relabelled or finalized.
fn runs_other_images(pod: &Value, old: &Value) -> bool {
    let image = |container: &'_ Value| container.text("image").to_owned();
    !checks::containers(pod).map(image).eq(checks::containers(old).map(image))
}

fn check_namespace(cluster: &ClusterView, review: &Review, namespace: &Value) -> Result<()> {
    let (labels, old_labels) = (namespace.labels(), review.old.map(Metadata::labels));
    let causes = standard::check_labels(&labels);
    if !causes.is_empty() && old_labels.as_ref().is_none_or(|old| standard::check_labels(old) != causes) {
        return Err(review.request.invalid(namespace.name(), causes));
    }
    let (enforced, Some(old_labels)) = (Standard::enforced(&labels), old_labels) else { return Ok(()) };
    let before = Standard::enforced(&old_labels);
    if enforced.level > Level::Privileged && (enforced.level > before.level || enforced.version != before.version) {
        survey(cluster, review, namespace.name(), &enforced)?;
    }
    Ok(())
}

/// Warns of the pods that a new standard would not have let in, once for each set of reasons.
fn survey(cluster: &ClusterView, review: &Review, namespace: &str, enforced: &Standard) -> Result<()> {
    let mut pods_by_reasons = BTreeMap::<String, Vec<String>>::new();
    for record in cluster.reader.all("pods", Some(namespace)).into_iter().take(MAX_SURVEYED_PODS) {
        let pod = Object(record).value()?;
        let reasons: Vec<_> =
            checks::run(enforced.level, enforced.minor(), &pod).iter().map(|violation| violation.reason).collect();
        if !reasons.is_empty() {
            pods_by_reasons.entry(reasons.join(", ")).or_default().push(pod.name().to_owned());
        }
    }
    let describe = |(reasons, pods): (&String, &Vec<String>)| match &pods[..] {
        [] => None,
        [only] => Some(format!("{only}: {reasons}")),
        [first, _] => Some(format!("{first} (and 1 other pod): {reasons}")),
        [first, others @ ..] => Some(format!("{first} (and {} other pods): {reasons}", others.len())),
    };
    let mut warnings: Vec<_> = pods_by_reasons.iter().filter_map(describe).collect();
    warnings.sort();
    if !warnings.is_empty() {
        let heading = format!(
            "existing pods in namespace {namespace:?} violate the new PodSecurity enforce level \"{enforced}\""
        );
        [heading].iter().chain(&warnings).for_each(|warning| review.request.warn(warning));
    }
    Ok(())
}
