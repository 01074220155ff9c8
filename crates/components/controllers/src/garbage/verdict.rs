//! What becomes of an object, given how its owners stand.

use coracle_client::Propagation;
use coracle_objects::{ObjectMeta, OwnerReference};

pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const ORPHAN: &str = "orphan";

/// It is being deleted, and goes after its dependents.
pub(super) fn is_waiting(meta: &ObjectMeta) -> bool {
    meta.is_deleting() && meta.has_finalizer(FOREGROUND)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Standing {
    Present,
    Waiting,
    Absent,
    /// There is no way to look it up.
    Unknown,
}

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    Keep,
    SetOwners(Vec<OwnerReference>),
    Delete(Propagation),
}

/// `owners` has an entry for each owner reference. `dependents` says of each dependent whether it is waiting.
pub(super) fn verdict(meta: &ObjectMeta, owners: &[Standing], dependents: &[bool]) -> Verdict {
    let references = meta.owner_references.iter().cloned();
    if owners.contains(&Standing::Unknown) || owners.iter().all(|owner| *owner == Standing::Present) {
        Verdict::Keep
    } else if owners.contains(&Standing::Present) {
        let present = references.zip(owners).filter(|(_, standing)| **standing == Standing::Present);
        Verdict::SetOwners(present.map(|(reference, _)| reference).collect())
    } else if owners.contains(&Standing::Waiting) && !dependents.is_empty() {
        // With both an owner and a dependent waiting, this may close a cycle in which each would wait for ever.
        if dependents.contains(&true) && references.clone().any(|owner| owner.block_owner_deletion == Some(true)) {
            let unblock = |owner: OwnerReference| OwnerReference {
                block_owner_deletion: owner.block_owner_deletion.map(|_| false),
                ..owner
            };
            return Verdict::SetOwners(references.map(unblock).collect());
        }
        Verdict::Delete(Propagation::Foreground)
    } else if meta.has_finalizer(ORPHAN) {
        Verdict::Delete(Propagation::Orphan)
    } else if meta.has_finalizer(FOREGROUND) {
        Verdict::Delete(Propagation::Foreground)
    } else {
        Verdict::Delete(Propagation::Background)
    }
}

#[cfg(test)]
mod tests {
    use super::Standing::*;
    use super::*;

    #[test]
    fn an_object_goes_only_when_no_owner_can_be_keeping_it() {
        let owner = |uid: usize, blocks| OwnerReference {
            uid: uid.to_string(),
            block_owner_deletion: Some(blocks),
            ..Default::default()
        };
        let cases: [(&[Standing], &[bool], &str, Verdict); 10] = [
            (&[], &[], "", Verdict::Keep),
            (&[Present], &[], "", Verdict::Keep),
            (&[Absent, Unknown], &[], "", Verdict::Keep),
            (&[Absent, Present, Waiting], &[], "", Verdict::SetOwners(vec![owner(1, true)])),
            (&[Absent], &[false], "", Verdict::Delete(Propagation::Background)),
            (&[Absent], &[], ORPHAN, Verdict::Delete(Propagation::Orphan)),
            (&[Absent], &[], FOREGROUND, Verdict::Delete(Propagation::Foreground)),
            (&[Waiting], &[], "", Verdict::Delete(Propagation::Background)),
            (&[Waiting], &[false], "", Verdict::Delete(Propagation::Foreground)),
            (&[Waiting], &[true], "", Verdict::SetOwners(vec![owner(0, false)])),
        ];
        for (owners, dependents, finalizer, expected) in cases {
            let owner_references = (0..owners.len()).map(|uid| owner(uid, true)).collect();
            let meta = ObjectMeta { owner_references, finalizers: vec![finalizer.to_owned()], ..Default::default() };
            assert_eq!(verdict(&meta, owners, dependents), expected, "{owners:?} {dependents:?}");
        }
    }
}
