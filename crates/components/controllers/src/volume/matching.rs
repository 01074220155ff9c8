//! Which volume a claim should have.

use std::sync::Arc;

use coracle_objects::{PersistentVolume, PersistentVolumeClaim};

use super::binder::is_complete;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Bind(Arc<PersistentVolume>),
    /// The volume that it names does not exist yet.
    Wait,
    /// The volume that it names will not do. With an event's reason and message, as is `Lost`.
    Refused(&'static str, &'static str),
    Lost(&'static str, &'static str),
}

/// For a claim that names no volume: one that is reserved for it, or else the plainest and smallest free one.
pub(super) fn best(
    claim: &PersistentVolumeClaim,
    volumes: impl IntoIterator<Item = Arc<PersistentVolume>>,
) -> Option<Arc<PersistentVolume>> {
    let suitable = volumes
        .into_iter()
        .filter(|volume| (volume.is_for(claim) && volume.can_hold(claim)) || volume.is_available_to(claim));
    suitable.min_by_key(|volume| (!volume.is_for(claim), volume.spec.access_modes.len(), volume.size()))
}

/// For a claim that names a volume, or was once bound to one.
pub(super) fn judge(claim: &PersistentVolumeClaim, named: Option<Arc<PersistentVolume>>) -> Verdict {
    let was_bound = is_complete(claim);
    let Some(volume) = named else {
        return if was_bound { Verdict::Lost("ClaimLost", "its volume no longer exists") } else { Verdict::Wait };
    };
    let suits = volume.can_hold(claim) && volume.class() == claim.class().unwrap_or_default();
    match &volume.spec.claim_ref {
        None if was_bound || suits => Verdict::Bind(volume),
        None => Verdict::Refused("VolumeMismatch", "the volume that it names differs in size, class or modes"),
        Some(_) if volume.is_for(claim) => Verdict::Bind(volume),
        Some(_) if was_bound => Verdict::Lost("ClaimMisbound", "its volume now belongs to another claim"),
        Some(_) => Verdict::Refused("FailedBinding", "the volume that it names is already bound to a different claim"),
    }
}

#[cfg(test)]
mod tests {
    use coracle_objects::storage::BIND_COMPLETED;
    use serde_json::json;

    use super::*;
    use crate::volume::fixture::{claim, naming, volume};

    #[test]
    fn a_claim_gets_its_reserved_volume_or_the_closest_fit() {
        let sized = |size| json!({"spec": {"capacity": {"storage": size}}});
        let shared = json!({"spec": {"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}});
        for (a, b, expected) in [
            (sized("9Gi"), sized("3Gi"), Some("b")),
            (sized("1Gi"), json!({"spec": {"storageClassName": "other"}}), None),
            (shared, sized("9Gi"), Some("b")),
            (json!({}), naming("c", ""), Some("b")),
            (naming("other", ""), naming("c", "earlier"), None),
            (json!({"spec": {"volumeMode": "Block"}}), json!({"status": {"phase": "Failed"}}), None),
        ] {
            let found = best(&claim(json!({})), [volume("a", a), volume("b", b)]);
            assert_eq!(found.as_ref().map(|volume| volume.metadata.name.as_str()), expected);
        }
    }

    #[test]
    fn a_named_volume_must_exist_suit_and_belong_to_no_other() {
        let small = json!({"spec": {"capacity": {"storage": "1Gi"}}});
        for (named, when_new, when_bound) in [
            (None, "Wait", "ClaimLost"),
            (Some(json!({})), "Bind", "Bind"),
            (Some(small), "VolumeMismatch", "Bind"),
            (Some(naming("c", "u")), "Bind", "Bind"),
            (Some(naming("other", "x")), "FailedBinding", "ClaimMisbound"),
        ] {
            let outcome = |changes| match judge(&claim(changes), named.clone().map(|named| volume("v", named))) {
                Verdict::Bind(_) => "Bind",
                Verdict::Wait => "Wait",
                Verdict::Refused(reason, _) | Verdict::Lost(reason, _) => reason,
            };
            let bound = json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}});
            assert_eq!((outcome(json!({})), outcome(bound)), (when_new, when_bound));
        }
    }
}
