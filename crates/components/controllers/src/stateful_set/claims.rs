//! A StatefulSet's claims: made before their pod, and owned as the retention policy says.

use coracle_api::{ObjectKey, Result};
use coracle_client::{Context, EventRecorder, Subscription};
use coracle_objects::pod::Phase;
use coracle_objects::{OwnerReference, PersistentVolumeClaim, Pod, Resource, StatefulSet, View};
use serde_json::{Value, json};

use super::identity::{claim_name, ordinals, pod_name};
use crate::family::Family;
use crate::objects::{Objects, is_namespace_terminating};
use crate::template;

pub(super) struct Claims {
    claims: Objects<PersistentVolumeClaim>,
    events: EventRecorder,
    _wakes: Subscription,
}

impl Claims {
    pub(super) fn new(context: &Context, family: &Family<StatefulSet, Pod>) -> Self {
        let claims = Objects::<PersistentVolumeClaim>::new(context);
        let (sets, queue) = (family.owners.clone(), family.queue.clone());
        let _wakes = claims.on_change(move |before, after| {
            let Some(claim) = before.or(after).map(|claim| &claim.metadata) else { return };
            let stem = claim.name.rsplit_once('-').map_or("", |(stem, _)| stem);
            sets.in_namespace(&claim.namespace)
                .iter()
                .filter(|set| stem.ends_with(&set.metadata.name))
                .for_each(|set| queue.add(set.key()));
        });
        Self { claims, events: family.events.clone(), _wakes }
    }

    /// Creates an ordinal's missing claims. False if its pod must wait for an old one to go.
    pub(super) async fn prepare(&self, set: &StatefulSet, ordinal: i64) -> Result<bool> {
        let pod = pod_name(set, ordinal);
        for template in &set.spec.volume_claim_templates {
            self.claims.settle().await?;
            let name = claim_name(set, template, ordinal);
            match self.claims.get(&ObjectKey::new(&set.metadata.namespace, &name)) {
                None => self.create(set, template, &name).await?,
                Some(claim) if claim.metadata.is_deleting() => {
                    self.events.warning(
                        set.reference(),
                        "FailedCreate",
                        format!("Pod {pod} waits: its claim {name} is being deleted"),
                    );
                    return Ok(false);
                }
                Some(claim)
                    if deletes_on_scaling(set)
                        && claim.metadata.owner_references.iter().any(|owner| is(owner, "Pod", &pod)) =>
                {
                    return Ok(false);
                }
                Some(_) => {}
            }
        }
        Ok(true)
    }

    /// Gives an existing pod's claims their owners, and replaces those that a pending pod has lost.
    pub(super) async fn maintain(&self, set: &StatefulSet, ordinal: i64, pod: &Pod) -> Result<()> {
        let is_wanted = ordinals(set).contains(&ordinal);
        for template in &set.spec.volume_claim_templates {
            self.claims.settle().await?;
            let name = claim_name(set, template, ordinal);
            match self.claims.get(&ObjectKey::new(&set.metadata.namespace, &name)) {
                None if is_wanted && pod.is_active() && pod.status.phase == Phase::Pending => {
                    self.create(set, template, &name).await?
                }
                None => {}
                Some(claim) => {
                    let owners = owners(set, pod, is_wanted, &claim.metadata.owner_references);
                    if owners != claim.metadata.owner_references {
                        self.claims.amend(&claim, json!({"metadata": {"ownerReferences": owners}})).await?;
                    }
                }
            }
        }
        Ok(())
    }

    async fn create(&self, set: &StatefulSet, template: &Value, name: &str) -> Result<()> {
        let mut claim = json!({"metadata": template["metadata"], "spec": template["spec"]});
        *template::field(&mut claim, &["metadata", "name"]) = name.into();
        *template::field(&mut claim, &["metadata", "namespace"]) = set.metadata.namespace.clone().into();
        set.spec.selector.match_labels.iter().for_each(|(name, value)| template::set_label(&mut claim, name, value));
        let created = self.claims.create(&set.metadata.namespace, &claim).await;
        match &created {
            Ok(_) => self.events.normal(set.reference(), "SuccessfulCreate", format!("Created claim: {name}")),
            Err(error) if error.is_already_exists() || is_namespace_terminating(error) => return Ok(()),
            Err(error) => {
                self.events.warning(set.reference(), "FailedCreate", format!("Error creating claim {name}: {error}"))
            }
        }
        created.map(drop)
    }
}

fn deletes_on_scaling(set: &StatefulSet) -> bool {
    set.spec.persistent_volume_claim_retention_policy.when_scaled == "Delete"
}

fn is(owner: &OwnerReference, kind: &str, name: &str) -> bool {
    owner.kind == kind && owner.name == name
}

/// The owners that a claim of `pod` should have, so that garbage collection carries out the retention policy.
fn owners(set: &StatefulSet, pod: &Pod, is_wanted: bool, before: &[OwnerReference]) -> Vec<OwnerReference> {
    let is_ours =
        |owner: &OwnerReference| is(owner, "StatefulSet", &set.metadata.name) || is(owner, "Pod", &pod.metadata.name);
    // A claim that an earlier namesake owns is already on its way out.
    if before.iter().any(|owner| is_ours(owner) && ![&set.metadata.uid, &pod.metadata.uid].contains(&&owner.uid)) {
        return before.to_vec();
    }
    let mut owners: Vec<_> = before.iter().filter(|owner| !is_ours(owner)).cloned().collect();
    if owners.iter().all(|owner| owner.controller != Some(true)) {
        if !is_wanted && deletes_on_scaling(set) {
            owners.push(pod.as_controller());
        } else if set.spec.persistent_volume_claim_retention_policy.when_deleted == "Delete" {
            owners.push(set.as_controller());
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{pod, view};

    #[test]
    fn the_retention_policy_picks_a_claims_owner() {
        let pod = pod("s-0").build();
        let foreign = OwnerReference { name: "other".into(), controller: Some(true), ..Default::default() };
        for (when_deleted, when_scaled, is_wanted, before, expected) in [
            ("Retain", "Retain", false, None, None),
            ("Delete", "Retain", false, None, Some("s")),
            ("Retain", "Delete", true, Some(pod.as_controller()), None),
            ("Retain", "Delete", false, None, Some("s-0")),
            ("Delete", "Delete", true, Some(pod.as_controller()), Some("s")),
            ("Delete", "Delete", false, None, Some("s-0")),
            ("Delete", "Delete", false, Some(foreign), Some("other")),
        ] {
            let policy = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted, "whenScaled": when_scaled}});
            let set = view(json!({"metadata": {"name": "s"}}), json!({"spec": policy}));
            let owners = owners(&set, &pod, is_wanted, before.as_slice());
            assert_eq!(owners.iter().map(|owner| &*owner.name).collect::<Vec<_>>(), expected.as_slice());
        }
    }
}
