//! Handles the annotation `deprecated.deployment.rollback.to`, which names a revision to go back to.

use coracle_api::Result;
use coracle_client::Patch;
use coracle_objects::{ReplicaSet, Resource};
use serde_json::json;

use super::replica_sets::{
    HASH_LABEL, REVISION, ROLLBACK_TO, ReplicaSets, UNCOPIED_ANNOTATIONS, has_template, integer_annotation,
};

use super::view::Deployment;
use crate::requests::map_merge_patch;
use crate::template;
use crate::workload::ControllerBase;

/// Returns the revision that is asked for, where 0 means the one before the latest. A paused Deployment is not rolled
/// back.
pub(super) fn requested(Deployment { metadata, spec, .. }: &Deployment) -> Option<i64> {
    metadata.annotations.get(ROLLBACK_TO).filter(|_| !spec.paused && !metadata.is_deleting())?.parse().ok()
}

fn find<'a>(sets: &'a ReplicaSets, revision: i64) -> Option<&'a ReplicaSet> {
    let mut numbered = Vec::from_iter(sets.all().filter_map(|set| Some((integer_annotation(set, REVISION)?, &**set))));
    numbered.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
    let found = if revision == 0 { numbered.get(1) } else { numbered.iter().find(|(number, _)| *number == revision) };
    found.map(|(_, set)| *set)
}

/// Gives the Deployment the revision's template and annotations, if it can, and removes the request.
pub(super) async fn roll_back(
    base: &ControllerBase<Deployment, ReplicaSet>,
    sets: &ReplicaSets<'_>,
    revision: i64,
) -> Result<()> {
    let deployment = sets.deployment;
    let target = find(sets, revision);
    let source = target.filter(|set| !has_template(set, &deployment.spec.template));
    let mut annotations = deployment.metadata.annotations.clone();
    let mut patch = json!({});
    if let Some(set) = source {
        let is_uncopied = |name: &str| UNCOPIED_ANNOTATIONS.contains(&name);
        annotations.retain(|name, _| is_uncopied(name));
        annotations.extend(set.metadata.annotations.clone().into_iter().filter(|(name, _)| !is_uncopied(name)));
        let mut template = set.spec.template.clone();
        let mut labels = template::labels(&template);
        labels.remove(HASH_LABEL);
        *template::field(&mut template, &["metadata", "labels"]) = json!(labels);
        *template::field(&mut template, &["$patch"]) = "replace".into();
        patch["spec"] = json!({"template": template});
    }
    annotations.remove(ROLLBACK_TO);
    patch["metadata"] = json!({"annotations": map_merge_patch(&deployment.metadata.annotations, &annotations)});
    let patch = Patch::strategic(patch).if_revision(deployment.metadata.resource_version);
    base.owners.patch(deployment, patch).await?;

    let events = &base.events;
    let subject = deployment.reference();
    match (target, source) {
        (_, Some(set)) => events.normal(subject, "DeploymentRollback", format!("Rolled back to {}", set.metadata.name)),
        (Some(_), None) => {
            events.warning(subject, "DeploymentRollbackTemplateUnchanged", "That revision has the present template")
        }
        (None, None) => {
            events.warning(subject, "DeploymentRollbackRevisionNotFound", "There is no such revision to roll back to")
        }
    }
    Ok(())
}
