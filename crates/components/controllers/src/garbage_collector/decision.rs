//! Decides what becomes of an object, given the state of its owners.

use coracle_client::Propagation;
use coracle_objects::{ObjectMeta, OwnerReference};

pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const ORPHAN: &str = "orphan";

/// Returns whether the object is in a foreground deletion, and so waits for its dependents to be deleted.
pub(super) fn is_deleting_dependents(meta: &ObjectMeta) -> bool {
    meta.is_deleting() && meta.has_finalizer(FOREGROUND)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OwnerState {
    Present,
    DeletingDependents,
    Absent,
    /// The owner cannot be looked up, so its dependent must be kept.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) enum Decision {
    Keep,
    SetOwners(Vec<OwnerReference>),
    Delete(Propagation),
}

/// `owners` has an entry for each owner reference. `dependents` says for each dependent whether it is in a foreground
/// deletion.
pub(super) fn decide(meta: &ObjectMeta, owners: &[OwnerState], dependents: &[bool]) -> Decision {
    let references = meta.owner_references.iter().cloned();
    if owners.contains(&OwnerState::Unknown) || owners.iter().all(|owner| *owner == OwnerState::Present) {
        Decision::Keep
    } else if owners.contains(&OwnerState::Present) {
        let present = references.zip(owners).filter(|(_, owner_state)| **owner_state == OwnerState::Present);
        Decision::SetOwners(present.map(|(reference, _)| reference).collect())
    } else if owners.contains(&OwnerState::DeletingDependents) && !dependents.is_empty() {
        // An owner and a dependent are both in foreground deletion, so this object may close a cycle in which each
        // would wait for ever. It stops blocking its owners to break that.
        if dependents.contains(&true) && references.clone().any(|owner| owner.block_owner_deletion == Some(true)) {
            let unblock = |owner: OwnerReference| OwnerReference {
                block_owner_deletion: owner.block_owner_deletion.map(|_| false),
                ..owner
            };
            return Decision::SetOwners(references.map(unblock).collect());
        }
        Decision::Delete(Propagation::Foreground)
    } else if meta.has_finalizer(ORPHAN) {
        Decision::Delete(Propagation::Orphan)
    } else if meta.has_finalizer(FOREGROUND) {
        Decision::Delete(Propagation::Foreground)
    } else {
        Decision::Delete(Propagation::Background)
    }
}

#[cfg(test)]
mod tests {
    use super::OwnerState::*;
    use super::*;

    #[test]
    fn an_object_goes_only_when_no_owner_can_be_keeping_it() {
        let owner = |uid: usize, blocks| OwnerReference {
            uid: uid.to_string(),
            block_owner_deletion: Some(blocks),
            ..Default::default()
        };
        let cases: [(&[OwnerState], &[bool], &str, Decision); 10] = [
            (&[], &[], "", Decision::Keep),
            (&[Present], &[], "", Decision::Keep),
            (&[Absent, Unknown], &[], "", Decision::Keep),
            (&[Absent, Present, DeletingDependents], &[], "", Decision::SetOwners(vec![owner(1, true)])),
            (&[Absent], &[false], "", Decision::Delete(Propagation::Background)),
            (&[Absent], &[], ORPHAN, Decision::Delete(Propagation::Orphan)),
            (&[Absent], &[], FOREGROUND, Decision::Delete(Propagation::Foreground)),
            (&[DeletingDependents], &[], "", Decision::Delete(Propagation::Background)),
            (&[DeletingDependents], &[false], "", Decision::Delete(Propagation::Foreground)),
            (&[DeletingDependents], &[true], "", Decision::SetOwners(vec![owner(0, false)])),
        ];
        for (owners, dependents, finalizer, expected) in cases {
            let owner_references = (0..owners.len()).map(|uid| owner(uid, true)).collect();
            let meta = ObjectMeta { owner_references, finalizers: vec![finalizer.to_owned()], ..Default::default() };
            assert_eq!(decide(&meta, owners, dependents), expected, "{owners:?} {dependents:?}");
        }
    }
}
