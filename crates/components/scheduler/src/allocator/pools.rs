//! Groups the ResourceSlices that a node can reach into pools.

use std::collections::{BTreeMap, HashSet};

use crate::cluster::SliceInfo;

/// The newest generation of one of a driver's pools.
pub(super) struct Pool<'a> {
    pub(super) driver: &'a str,
    pub(super) name: &'a str,
    pub(super) slices: Vec<&'a SliceInfo>,
    /// Whether the driver has published as many slices as it announced.
    pub(super) is_complete: bool,
    /// The name of a device that is in more than one slice, which makes the pool unusable.
    pub(super) duplicate: Option<&'a str>,
}

/// Returns the pools in order of driver and name. Kubernetes visits them in no fixed order.
pub(super) fn gather(slices: Vec<&SliceInfo>) -> Vec<Pool<'_>> {
    let mut by_pool = BTreeMap::<_, Vec<&SliceInfo>>::new();
    for info in slices {
        let spec = &info.slice.spec;
        by_pool.entry((spec.driver.as_str(), spec.pool.name.as_str())).or_default().push(info);
    }
    by_pool.into_iter().map(|((driver, name), slices)| newest_generation(driver, name, slices)).collect()
}

fn newest_generation<'a>(driver: &'a str, name: &'a str, mut slices: Vec<&'a SliceInfo>) -> Pool<'a> {
    let newest = slices.iter().map(|info| info.slice.spec.pool.generation).max();
    slices.retain(|info| Some(info.slice.spec.pool.generation) == newest);
    let is_complete = slices.iter().all(|info| info.slice.spec.pool.resource_slice_count == slices.len());
    let mut duplicate = None;
    // Validation has made the names within one slice unique.
    if slices.len() > 1 {
        let mut seen = HashSet::new();
        let mut names = slices.iter().copied().flat_map(|info| &info.devices).map(|device| device.name.as_str());
        duplicate = names.find(|name| !seen.insert(*name));
    }
    Pool { driver, name, slices, is_complete, duplicate }
}
