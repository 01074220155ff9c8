//! The PodSecurity plugin, which enforces the Pod Security Standards that a namespace's labels select.

mod checks;
mod level_version;

use std::collections::BTreeMap;

use coracle_api::{ObjectKey, Result};
use coracle_json::Value;
use coracle_kinds::ValueExt;
use level_version::{Level, LevelVersion};

use crate::admission::plugin::Plugin;
use crate::admission::{Attributes, ClusterView};
use crate::object::{Metadata, Object};
use crate::resources::{NAMESPACES, PODS};

/// The maximum number of existing pods that are checked when a namespace's enforce level changes.
const MAX_PODS_TO_CHECK: usize = 3000;

pub(super) struct PodSecurity;

impl Plugin for PodSecurity {
    fn validate(&self, cluster: &ClusterView, attributes: &Attributes, object: Option<&Value>) -> Result<()> {
        let Some(object) = object else { return Ok(()) };
        if attributes.is_for_resource(&NAMESPACES) {
            return check_namespace(cluster, attributes, object);
        }
        let request = attributes.request;
        let pod = match (&*request.served.collection, request.subresource_name()) {
            ("pods", "" | "ephemeralcontainers")
                if attributes.old.is_none_or(|old| has_changed_images(object, old)) =>
            {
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
        let Some(namespace) = cluster.reader.get("namespaces", &ObjectKey::cluster(attributes.namespace())) else {
            return Ok(());
        };
        let labels = &namespace.summary.labels;
        let enforced = LevelVersion::enforced(labels);
        let warned = LevelVersion::warned(labels);
        let violations = |level_version: &LevelVersion| {
            let described = checks::evaluate(level_version.level, level_version.minor(), cluster.profile, pod)
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>();
            Some(described.join(", ")).filter(|text| !text.is_empty())
        };
        if let Some(violations) = (*request.resource() == PODS).then(|| violations(&enforced)).flatten() {
            return Err(attributes.forbidden(object, format_args!("violates PodSecurity \"{enforced}\": {violations}")));
        }
        if let Some(violations) = violations(&warned) {
            request.warn(&format!("would violate PodSecurity \"{warned}\": {violations}"));
        }
        Ok(())
    }
}

/// Whether an update changes a container image. Other updates are not checked, so that a pod which is older than the
/// namespace's labels can still be relabelled or finalized.
fn has_changed_images(pod: &Value, old: &Value) -> bool {
    let image = |container: &'_ Value| container.text("image").to_owned();
    !checks::containers(pod).map(image).eq(checks::containers(old).map(image))
}

/// Validates a namespace's pod security labels, and checks its pods if the enforced policy may have become stricter.
fn check_namespace(cluster: &ClusterView, attributes: &Attributes, namespace: &Value) -> Result<()> {
    let labels = namespace.labels();
    let old_labels = attributes.old.map(Metadata::labels);
    let causes = level_version::check_labels(&labels);
    if !causes.is_empty() && old_labels.as_ref().is_none_or(|old| level_version::check_labels(old) != causes) {
        return Err(attributes.request.invalid(namespace.name(), causes));
    }
    let Some(old_labels) = old_labels else { return Ok(()) };
    let enforced = LevelVersion::enforced(&labels);
    let before = LevelVersion::enforced(&old_labels);
    if enforced.level > Level::Privileged && (enforced.level > before.level || enforced.version != before.version) {
        warn_about_existing_pods(cluster, attributes, namespace.name(), &enforced)?;
    }
    Ok(())
}

/// Warns about existing pods that violate the new enforce level, with one warning for each set of reasons.
fn warn_about_existing_pods(
    cluster: &ClusterView,
    attributes: &Attributes,
    namespace: &str,
    enforced: &LevelVersion,
) -> Result<()> {
    let mut pods_by_reasons = BTreeMap::<String, Vec<String>>::new();
    for record in cluster.reader.all("pods", Some(namespace)).into_iter().take(MAX_PODS_TO_CHECK) {
        let pod = Object(record).value()?;
        let reasons: Vec<_> = checks::evaluate(enforced.level, enforced.minor(), cluster.profile, &pod)
            .iter()
            .map(|violation| violation.reason)
            .collect();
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
        [heading].iter().chain(&warnings).for_each(|warning| attributes.request.warn(warning));
    }
    Ok(())
}
