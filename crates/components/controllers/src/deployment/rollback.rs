//! The annotation `deprecated.deployment.rollback.to`, which names a revision to go back to.

use coracle_api::Result;
use coracle_client::Patch;
use coracle_objects::{ReplicaSet, Resource};
use serde_json::json;

use super::sets::{HASH_LABEL, OWN_ANNOTATIONS, REVISION, Sets, has_template, number};
use super::{Controller, Deployment};
use crate::objects::replacement;
use crate::template;

pub(super) const ROLLBACK_TO: &str = "deprecated.deployment.rollback.to";

/// The revision that is asked for, where 0 is the one before the latest. A paused Deployment waits.
pub(super) fn requested(Deployment { metadata, spec, .. }: &Deployment) -> Option<i64> {
    metadata.annotations.get(ROLLBACK_TO).filter(|_| !spec.paused && !metadata.is_deleting())?.parse().ok()
}

fn find<'a>(sets: &'a Sets, revision: i64) -> Option<&'a ReplicaSet> {
    let mut numbered = Vec::from_iter(sets.all().filter_map(|set| Some((number(set, REVISION)?, &**set))));
    numbered.sort_by_key(|(number, _)| std::cmp::Reverse(*number));
    let found = if revision == 0 { numbered.get(1) } else { numbered.iter().find(|(number, _)| *number == revision) };
    found.map(|(_, set)| *set)
}

impl Controller {
    /// Gives the Deployment the revision's template and annotations, if it can, and removes the request.
    pub(super) async fn roll_back(&self, sets: &Sets<'_>, revision: i64) -> Result<()> {
        let deployment = sets.deployment;
        let target = find(sets, revision);
        let source = target.filter(|set| !has_template(set, &deployment.spec.template));
        let mut annotations = deployment.metadata.annotations.clone();
        let mut patch = json!({});
        if let Some(set) = source {
            let is_own = |name: &str| OWN_ANNOTATIONS.contains(&name);
            annotations.retain(|name, _| is_own(name));
            annotations.extend(set.metadata.annotations.clone().into_iter().filter(|(name, _)| !is_own(name)));
            let mut template = set.spec.template.clone();
            let mut labels = template::labels(&template);
            labels.remove(HASH_LABEL);
            *template::field(&mut template, &["metadata", "labels"]) = json!(labels);
            *template::field(&mut template, &["$patch"]) = "replace".into();
            patch["spec"] = json!({"template": template});
        }
        annotations.remove(ROLLBACK_TO);
        patch["metadata"] = json!({"annotations": replacement(&deployment.metadata.annotations, &annotations)});
        let patch = Patch::strategic(patch).if_revision(deployment.metadata.resource_version);
        self.family.owners.patch(deployment, patch).await?;

        let events = &self.family.events;
        let subject = deployment.reference();
        match (target, source) {
            (_, Some(set)) => {
                events.normal(subject, "DeploymentRollback", format!("Rolled back to {}", set.metadata.name))
            }
            (Some(_), None) => {
                events.warning(subject, "DeploymentRollbackTemplateUnchanged", "That revision has the present template")
            }
            (None, None) => events.warning(
                subject,
                "DeploymentRollbackRevisionNotFound",
                "There is no such revision to roll back to",
            ),
        }
        Ok(())
    }
}
