//! Decides what becomes of a volume, given the claim that it names.

use coracle_objects::storage::{BOUND_BY_CONTROLLER, Phase};
use coracle_objects::{PersistentVolume, PersistentVolumeClaim};

use super::PROVISIONED_BY;

#[derive(Debug, PartialEq)]
pub(super) enum VolumeAction {
    Keep,
    SetPhase(Phase),
    /// Clear the reference to the claim. A reservation that a user made is kept.
    Unbind,
    Delete,
    /// The volume should be deleted, but no provisioner can do that.
    Fail,
}

/// `claim` is the claim that the volume names, if it exists with that uid.
pub(super) fn next_action(volume: &PersistentVolume, claim: Option<&PersistentVolumeClaim>) -> VolumeAction {
    if volume.spec.claim_ref.as_ref().is_none_or(|claim| claim.uid.is_empty()) {
        return VolumeAction::SetPhase(Phase::Available);
    }
    let annotations = &volume.metadata.annotations;
    let policy = volume.spec.persistent_volume_reclaim_policy.as_str();
    match claim.map(|claim| &claim.spec.volume_name) {
        Some(name) if name.is_empty() => VolumeAction::Keep,
        Some(name) if *name == volume.metadata.name => VolumeAction::SetPhase(Phase::Bound),
        // The claim was bound to another volume. This one is released only if it was provisioned for that claim.
        Some(_) if !(annotations.contains_key(PROVISIONED_BY) && policy == "Delete") => VolumeAction::Unbind,
        _ if !matches!(volume.status.phase, Phase::Released | Phase::Failed) => VolumeAction::SetPhase(Phase::Released),
        _ if policy == "Recycle" => VolumeAction::Unbind,
        _ if policy != "Delete" || is_deleted_by_another(volume) => VolumeAction::Keep,
        _ if volume.spec.host_path.as_ref().is_some_and(|source| source.path.starts_with("/tmp/")) => {
            VolumeAction::Delete
        }
        _ => VolumeAction::Fail,
    }
}

fn is_deleted_by_another(volume: &PersistentVolume) -> bool {
    let provisioner = volume.metadata.annotations.get(PROVISIONED_BY);
    volume.spec.csi.is_some() || provisioner.is_some_and(|name| !name.starts_with("kubernetes.io/"))
}

/// Returns the merge patch for [`VolumeAction::Unbind`].
pub(super) fn unbind_patch(volume: &PersistentVolume) -> serde_json::Value {
    if volume.metadata.annotations.contains_key(BOUND_BY_CONTROLLER) {
        serde_json::json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": null}})
    } else {
        serde_json::json!({"spec": {"claimRef": {"uid": null}}})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::volume::fixtures::{claim, naming, volume};

    #[test]
    fn a_volume_follows_its_claim() {
        for (uid, claim_names, expected) in [
            ("", None, VolumeAction::SetPhase(Phase::Available)),
            ("u", Some(""), VolumeAction::Keep),
            ("u", Some("v"), VolumeAction::SetPhase(Phase::Bound)),
            ("u", Some("another"), VolumeAction::Unbind),
            ("u", None, VolumeAction::SetPhase(Phase::Released)),
        ] {
            let claim = claim_names.map(|name| claim(json!({"spec": {"volumeName": name}})));
            assert_eq!(next_action(&volume("v", naming("c", uid)), claim.as_ref()), expected);
        }
    }

    #[test]
    fn a_released_volume_follows_its_policy() {
        for (policy, mut changes, expected) in [
            ("Retain", json!({}), VolumeAction::Keep),
            ("Recycle", json!({}), VolumeAction::Unbind),
            ("Delete", json!({"metadata": {"annotations": {PROVISIONED_BY: "example.com/disks"}}}), VolumeAction::Keep),
            ("Delete", json!({"spec": {"hostPath": {"path": "/tmp/x"}}}), VolumeAction::Delete),
            ("Delete", json!({"spec": {"hostPath": {"path": "/data"}}}), VolumeAction::Fail),
        ] {
            json_patch::merge(&mut changes, &naming("c", "u"));
            changes["spec"]["persistentVolumeReclaimPolicy"] = policy.into();
            changes["status"]["phase"] = "Released".into();
            assert_eq!(next_action(&volume("v", changes), None), expected);
        }
    }
}
