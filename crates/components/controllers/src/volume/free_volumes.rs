//! The volumes that name no claim, in the order in which claims prefer them.

use std::collections::{BTreeMap, HashMap};
use std::ops::Bound;
use std::sync::Arc;

use coracle_api::Quantity;
use coracle_objects::storage::Phase;
use coracle_objects::{PersistentVolume, PersistentVolumeClaim};

/// A volume's number of access modes, its size and its name. The lowest is bound first.
type Rank = (usize, Quantity, String);

fn rank(volume: &PersistentVolume) -> Rank {
    (volume.spec.access_modes.len(), volume.size(), volume.metadata.name.clone())
}

pub(super) fn is_free(volume: &PersistentVolume) -> bool {
    volume.spec.claim_ref.is_none() && volume.status.phase == Phase::Available && !volume.metadata.is_deleting()
}

#[derive(Default)]
pub(super) struct FreeVolumes {
    by_class: HashMap<String, BTreeMap<Rank, Arc<PersistentVolume>>>,
}

impl FreeVolumes {
    /// Adds the volume, if it is free.
    pub(super) fn insert(&mut self, volume: &Arc<PersistentVolume>) {
        if is_free(volume) {
            self.by_class.entry(volume.class().to_owned()).or_default().insert(rank(volume), volume.clone());
        }
    }

    pub(super) fn remove(&mut self, volume: &PersistentVolume) {
        if self
            .by_class
            .get_mut(volume.class())
            .is_some_and(|free| free.remove(&rank(volume)).is_some() && free.is_empty())
        {
            self.by_class.remove(volume.class());
        }
    }

    pub(super) fn has_class(&self, class: &str) -> bool {
        self.by_class.contains_key(class)
    }

    /// Removes and returns the volume that suits the claim and has the fewest access modes and the smallest size.
    pub(super) fn take_for(&mut self, claim: &PersistentVolumeClaim) -> Option<Arc<PersistentVolume>> {
        let free = self.by_class.get(claim.class().unwrap_or_default())?;
        let (most_modes, ..) = free.last_key_value()?.0;
        let found = (0..=*most_modes).find_map(|modes| {
            let large_enough = free.range((Bound::Included((modes, claim.size(), String::new())), Bound::Unbounded));
            let mut volumes = large_enough.take_while(|(rank, _)| rank.0 == modes).map(|(_, volume)| volume);
            volumes.find(|volume| volume.is_available_to(claim)).cloned()
        })?;
        self.remove(&found);
        Some(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::volume::fixtures::{claim, volume};
    use crate::volume::matching::best_match;

    #[test]
    fn each_claim_gets_the_volume_that_a_scan_would_choose() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut spec = || {
            let size = json!({"storage": format!("{}Gi", random.u8(1..6))});
            let modes = &["ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"][random.usize(..2)..random.usize(2..4)];
            let class = ["a", "b"][random.usize(..2)];
            let spec = json!({"accessModes": modes, "storageClassName": class, "capacity": size, "resources": {"requests": size}});
            json!({"spec": spec})
        };
        let mut volumes: Vec<_> = (100..200).map(|name| volume(&name.to_string(), spec())).collect();
        let mut free = FreeVolumes::default();
        volumes.iter().for_each(|volume| free.insert(volume));
        for _ in 0..150 {
            let claim = claim(spec());
            let expected = best_match(&claim, volumes.clone());
            assert_eq!(free.take_for(&claim), expected);
            volumes.retain(|volume| Some(volume) != expected.as_ref());
        }
    }
}
