//! Manages a StatefulSet's claims. They are created before their pod, and get the owners that the retention policy
//! calls for.

use coracle_api::{ObjectKey, Result};
use coracle_client::{Context, EventRecorder, Subscription};
use coracle_objects::pod::Phase;
use coracle_objects::{OwnerReference, PersistentVolumeClaim, Pod, Resource, StatefulSet};
use serde_json::{Value, json};

use super::identity::{claim_name, claim_prefix, ordinals, pod_name};
use crate::cached_client::CachedClient;
use crate::requests::is_namespace_terminating;
use crate::summaries::ChangeLog;
use crate::template;
use crate::workload::ControllerBase;

pub(super) struct Claims {
    claims: CachedClient<PersistentVolumeClaim>,
    events: EventRecorder,
    _subscription: Subscription,
}

impl Claims {
    pub(super) fn new(context: &Context, base: &ControllerBase<StatefulSet, Pod>, changes: ChangeLog) -> Self {
        let claims = CachedClient::<PersistentVolumeClaim>::new(context);
        let by_prefix = base.owners.index("claim prefix", |set| {
            let prefix = |template| ObjectKey::new(&set.metadata.namespace, claim_prefix(set, template)).to_string();
            set.spec.volume_claim_templates.iter().map(prefix).collect()
        });
        let _subscription = claims.on_change(move |before, after| {
            let Some(claim) = before.or(after).map(|claim| &claim.metadata) else { return };
            let Some((prefix, ordinal)) = claim.name.rsplit_once('-') else { return };
            for set in by_prefix.get(&ObjectKey::new(&claim.namespace, prefix).to_string()) {
                changes.record_member(&set.metadata.uid, &format!("{}-{ordinal}", set.metadata.name));
            }
        });
        Self { claims, events: base.events.clone(), _subscription }
    }

    /// Creates the claims that an ordinal lacks. Returns `false` if its pod must wait for an old claim to be deleted.
    pub(super) async fn create_missing(&self, set: &StatefulSet, ordinal: i64) -> Result<bool> {
        let pod = pod_name(set, ordinal);
        for template in &set.spec.volume_claim_templates {
            self.claims.wait_for_own_writes().await?;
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
                        && claim.metadata.owner_references.iter().any(|owner| refers_to(owner, "Pod", &pod)) =>
                {
                    return Ok(false);
                }
                Some(_) => {}
            }
        }
        self.warn_of_conflicts(set, ordinal);
        Ok(true)
    }

    /// Sets the owners of an existing pod's claims, and creates again those that a pending pod has lost.
    pub(super) async fn sync_for_pod(&self, set: &StatefulSet, ordinal: i64, pod: &Pod) -> Result<()> {
        let is_wanted = ordinals(set).contains(&ordinal);
        let mut has_changed_owners = false;
        for template in &set.spec.volume_claim_templates {
            self.claims.wait_for_own_writes().await?;
            let name = claim_name(set, template, ordinal);
            match self.claims.get(&ObjectKey::new(&set.metadata.namespace, &name)) {
                None if is_wanted && pod.is_active() && pod.status.phase == Phase::Pending => {
                    self.create(set, template, &name).await?
                }
                None => {}
                Some(claim) => {
                    let owners = owners(set, pod, is_wanted, &claim.metadata.owner_references);
                    if owners != claim.metadata.owner_references {
                        self.claims.merge_patch(&claim, json!({"metadata": {"ownerReferences": owners}})).await?;
                        has_changed_owners = true;
                    }
                }
            }
        }
        if has_changed_owners {
            self.warn_of_conflicts(set, ordinal);
        }
        Ok(())
    }

    /// Records an event for each claim of an ordinal that the retention policy cannot delete, because something else
    /// controls it. As in Kubernetes, that happens only when the pod is created or one of its claims changes owners.
    fn warn_of_conflicts(&self, set: &StatefulSet, ordinal: i64) {
        if !deletes_on_scaling(set) && !deletes_with_set(set) {
            return;
        }
        let pod = pod_name(set, ordinal);
        for template in &set.spec.volume_claim_templates {
            let name = claim_name(set, template, ordinal);
            let Some(claim) = self.claims.get(&ObjectKey::new(&set.metadata.namespace, &name)) else { continue };
            let is_other = |owner: &&OwnerReference| owner.uid != set.metadata.uid && !refers_to(owner, "Pod", &pod);
            if let Some(OwnerReference { kind, name: owner, .. }) = claim.metadata.controller().filter(is_other) {
                let message = format!("The retention policy is ignored for claim {name}: {kind} {owner} controls it");
                self.events.warning(set.reference(), "ConflictingController", message);
            }
        }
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

fn deletes_with_set(set: &StatefulSet) -> bool {
    set.spec.persistent_volume_claim_retention_policy.when_deleted == "Delete"
}

fn refers_to(owner: &OwnerReference, kind: &str, name: &str) -> bool {
    owner.kind == kind && owner.name == name
}

/// Returns the owners that a claim of `pod` should have, so that the garbage collector carries out the retention
/// policy.
fn owners(set: &StatefulSet, pod: &Pod, is_wanted: bool, before: &[OwnerReference]) -> Vec<OwnerReference> {
    let is_ours = |owner: &OwnerReference| {
        refers_to(owner, "StatefulSet", &set.metadata.name) || refers_to(owner, "Pod", &pod.metadata.name)
    };
    // A claim that belongs to an earlier set or pod of the same name is about to be collected, and must not be taken
    // over.
    if before.iter().any(|owner| is_ours(owner) && ![&set.metadata.uid, &pod.metadata.uid].contains(&&owner.uid)) {
        return before.to_vec();
    }
    let mut owners: Vec<_> = before.iter().filter(|owner| !is_ours(owner)).cloned().collect();
    if owners.iter().all(|owner| owner.controller != Some(true)) {
        if !is_wanted && deletes_on_scaling(set) {
            owners.push(pod.as_controller());
        } else if deletes_with_set(set) {
            owners.push(set.as_controller());
        }
    }
    owners
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{pod, view};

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
