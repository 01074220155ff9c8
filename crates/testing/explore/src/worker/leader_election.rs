//! Recognises the objects through which a controller elects its leader, so that they can be released when it is killed.

use serde_json::{Value, json};

/// Older Go controllers elect a leader through this annotation on a ConfigMap or an Endpoints.
const LEADER_ANNOTATION: &str = "control-plane.alpha.kubernetes.io/leader";

pub(super) fn has_leader_annotation(object: &Value) -> bool {
    object["metadata"]["annotations"].get(LEADER_ANNOTATION).is_some()
}

/// A lock that the controller holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lock {
    /// A Lease that the controller created. Its next start creates it again.
    CreatedLease,
    /// A Lease that was there before. The controller may be unable to create it, so it must stay.
    ExistingLease,
    Annotation,
}

impl Lock {
    /// Returns the lock that `object` is, just after the controller has written it.
    ///
    /// A Lease that has an owner, or that nobody holds for a limited time, is the controller's data and no lock.
    pub(super) fn of(object: &Value, is_new: bool) -> Option<Self> {
        if has_leader_annotation(object) {
            return Some(Self::Annotation);
        }
        let is_held = object["kind"] == "Lease"
            && object["spec"]["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty())
            && object["spec"]["leaseDurationSeconds"].is_number()
            && object["metadata"]["ownerReferences"].is_null();
        is_held.then_some(if is_new { Self::CreatedLease } else { Self::ExistingLease })
    }

    /// Returns the merge patch that releases the lock, or `None` if deleting its object does that.
    pub(super) fn release_patch(self) -> Option<Value> {
        match self {
            Self::CreatedLease => None,
            Self::ExistingLease => Some(json!({"spec": {"holderIdentity": null, "renewTime": null}})),
            Self::Annotation => Some(json!({"metadata": {"annotations": {LEADER_ANNOTATION: "{}"}}})),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_held_lease_without_an_owner_is_a_lock() {
        let held = json!({"holderIdentity": "me", "leaseDurationSeconds": 15});
        let lease = |metadata: Value, spec: &Value| json!({"kind": "Lease", "metadata": metadata, "spec": spec});
        assert_eq!(Lock::of(&lease(json!({}), &held), true), Some(Lock::CreatedLease));
        assert_eq!(Lock::of(&lease(json!({}), &held), false), Some(Lock::ExistingLease));
        assert_eq!(Lock::of(&lease(json!({"ownerReferences": [{}]}), &held), true), None);
        assert_eq!(Lock::of(&lease(json!({}), &json!({"holderIdentity": "me"})), true), None);
        assert_eq!(Lock::of(&lease(json!({}), &json!({"leaseDurationSeconds": 15})), true), None);
    }
}
