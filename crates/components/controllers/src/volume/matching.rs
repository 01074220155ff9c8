//! Decides which volume a claim should be bound to.

use std::sync::Arc;

use coracle_objects::storage::BIND_COMPLETED;
use coracle_objects::{PersistentVolume, PersistentVolumeClaim};

/// Returns whether the claim has ever been bound.
pub(super) fn is_bind_completed(claim: &PersistentVolumeClaim) -> bool {
    claim.metadata.annotations.contains_key(BIND_COMPLETED)
}

#[derive(Debug, PartialEq)]
pub(super) enum BindDecision {
    Bind(Arc<PersistentVolume>),
    /// The volume that the claim names does not exist yet.
    Wait,
    /// The volume that the claim names cannot be bound to it. The fields are an event's reason and message.
    Refused(&'static str, &'static str),
    /// The claim was bound, and has lost its volume. The fields are an event's reason and message.
    Lost(&'static str, &'static str),
}

/// Chooses a volume for a claim that names none: one that is reserved for it, or else the free one with the fewest
/// access modes and the smallest size.
pub(super) fn best_match(
    claim: &PersistentVolumeClaim,
    volumes: impl IntoIterator<Item = Arc<PersistentVolume>>,
) -> Option<Arc<PersistentVolume>> {
    let suitable = volumes
        .into_iter()
        .filter(|volume| (volume.is_for(claim) && volume.can_hold(claim)) || volume.is_available_to(claim));
    suitable.min_by_key(|volume| (!volume.is_for(claim), volume.spec.access_modes.len(), volume.size()))
}

/// Decides about a claim that names a volume, or was once bound to one.
pub(super) fn decide_binding(claim: &PersistentVolumeClaim, named: Option<Arc<PersistentVolume>>) -> BindDecision {
    let was_bound = is_bind_completed(claim);
    let Some(volume) = named else {
        return if was_bound {
            BindDecision::Lost("ClaimLost", "its volume no longer exists")
        } else {
            BindDecision::Wait
        };
    };
    let suits = volume.can_hold(claim) && volume.class() == claim.class().unwrap_or_default();
    match &volume.spec.claim_ref {
        None if was_bound || suits => BindDecision::Bind(volume),
        None => BindDecision::Refused("VolumeMismatch", "the volume that it names differs in size, class or modes"),
        Some(_) if volume.is_for(claim) => BindDecision::Bind(volume),
        Some(_) if was_bound => BindDecision::Lost("ClaimMisbound", "its volume now belongs to another claim"),
        Some(_) => {
            BindDecision::Refused("FailedBinding", "the volume that it names is already bound to a different claim")
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::volume::fixtures::{claim, naming, volume};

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
            let found = best_match(&claim(json!({})), [volume("a", a), volume("b", b)]);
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
            let outcome = |changes| match decide_binding(&claim(changes), named.clone().map(|named| volume("v", named)))
            {
                BindDecision::Bind(_) => "Bind",
                BindDecision::Wait => "Wait",
                BindDecision::Refused(reason, _) | BindDecision::Lost(reason, _) => reason,
            };
            let bound = json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}});
            assert_eq!((outcome(json!({})), outcome(bound)), (when_new, when_bound));
        }
    }
}
