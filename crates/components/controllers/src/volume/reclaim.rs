//! What becomes of a volume, given the claim that it names.

use coracle_objects::storage::{BOUND_BY_CONTROLLER, Phase};
use coracle_objects::{PersistentVolume, PersistentVolumeClaim};

use super::PROVISIONED_BY;

#[derive(Debug, PartialEq)]
pub(super) enum Fate {
    Stay,
    Become(Phase),
    /// Forget the claim. A reservation that a user made stays.
    Unbind,
    Delete,
    /// It should be deleted, and nothing can do that.
    Fail,
}

/// `claim` is the one that the volume names, if it exists with that uid.
pub(super) fn fate(volume: &PersistentVolume, claim: Option<&PersistentVolumeClaim>) -> Fate {
    if volume.spec.claim_ref.as_ref().is_none_or(|claim| claim.uid.is_empty()) {
        return Fate::Become(Phase::Available);
    }
    let annotations = &volume.metadata.annotations;
    let policy = volume.spec.persistent_volume_reclaim_policy.as_str();
    match claim.map(|claim| &claim.spec.volume_name) {
        Some(name) if name.is_empty() => Fate::Stay,
        Some(name) if *name == volume.metadata.name => Fate::Become(Phase::Bound),
        // The claim took another volume. Only one that was made for it is of no further use.
        Some(_) if !(annotations.contains_key(PROVISIONED_BY) && policy == "Delete") => Fate::Unbind,
        _ if !matches!(volume.status.phase, Phase::Released | Phase::Failed) => Fate::Become(Phase::Released),
        _ if policy == "Recycle" => Fate::Unbind,
        _ if policy != "Delete" || is_deleted_by_another(volume) => Fate::Stay,
        _ if volume.spec.host_path.as_ref().is_some_and(|source| source.path.starts_with("/tmp/")) => Fate::Delete,
        _ => Fate::Fail,
    }
}

fn is_deleted_by_another(volume: &PersistentVolume) -> bool {
    let provisioner = volume.metadata.annotations.get(PROVISIONED_BY);
    volume.spec.csi.is_some() || provisioner.is_some_and(|name| !name.starts_with("kubernetes.io/"))
}

/// The merge patch for [`Fate::Unbind`].
pub(super) fn unbound(volume: &PersistentVolume) -> serde_json::Value {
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
    use crate::volume::fixture::{claim, naming, volume};

    #[test]
    fn a_volume_follows_its_claim() {
        for (uid, claim_names, expected) in [
            ("", None, Fate::Become(Phase::Available)),
            ("u", Some(""), Fate::Stay),
            ("u", Some("v"), Fate::Become(Phase::Bound)),
            ("u", Some("another"), Fate::Unbind),
            ("u", None, Fate::Become(Phase::Released)),
        ] {
            let claim = claim_names.map(|name| claim(json!({"spec": {"volumeName": name}})));
            assert_eq!(fate(&volume("v", naming("c", uid)), claim.as_ref()), expected);
        }
    }

    #[test]
    fn a_released_volume_follows_its_policy() {
        for (policy, mut changes, expected) in [
            ("Retain", json!({}), Fate::Stay),
            ("Recycle", json!({}), Fate::Unbind),
            ("Delete", json!({"metadata": {"annotations": {PROVISIONED_BY: "example.com/disks"}}}), Fate::Stay),
            ("Delete", json!({"spec": {"hostPath": {"path": "/tmp/x"}}}), Fate::Delete),
            ("Delete", json!({"spec": {"hostPath": {"path": "/data"}}}), Fate::Fail),
        ] {
            json_patch::merge(&mut changes, &naming("c", "u"));
            changes["spec"]["persistentVolumeReclaimPolicy"] = policy.into();
            changes["status"]["phase"] = "Released".into();
            assert_eq!(fate(&volume("v", changes), None), expected);
        }
    }
}
