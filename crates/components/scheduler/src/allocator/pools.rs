//! Groups the ResourceSlices that a node can reach into pools, and finds what is left of each pool's counters.

use std::collections::{BTreeMap, HashMap, HashSet};

use coracle_api::{Quantity, Version};
use coracle_objects::Node;
use coracle_objects::devices::CounterSet;

use crate::cluster::{Devices, SliceInfo};

/// Identifies a counter in its pool: by its slice if that has devices too, as in 1.34, then by its set and its name.
pub(super) type CounterKey<'a> = (&'a str, &'a str, &'a str);

/// The newest generation of one of a driver's pools.
pub(super) struct Pool<'a> {
    pub(super) id: &'a str,
    pub(super) slices: Vec<&'a SliceInfo>,
    /// Whether the driver has published as many slices as it announced.
    pub(super) is_complete: bool,
    /// The name of a device that is in more than one slice, which makes the pool unusable.
    pub(super) duplicate: Option<&'a str>,
    /// What the devices that are in use have left of each counter.
    pub(super) counters: HashMap<CounterKey<'a>, Quantity>,
}

/// Returns the pools in order of driver and name, except that devices with binding conditions come last.
pub(super) fn gather<'a>(devices: &'a Devices, node: &Node) -> Vec<Pool<'a>> {
    let mut by_pool = BTreeMap::<_, Vec<&SliceInfo>>::new();
    for info in devices.slices_for(node) {
        let spec = &info.slice.spec;
        by_pool.entry((spec.driver.as_str(), spec.pool.name.as_str())).or_default().push(info);
    }
    let mut pools: Vec<_> = by_pool.into_values().filter_map(|slices| newest_generation(devices, slices)).collect();
    pools.sort_by_cached_key(|pool| pool.slices.last().is_some_and(|info| has_binding_conditions(info)));
    pools
}

fn has_binding_conditions(info: &SliceInfo) -> bool {
    info.devices().any(|(_, device)| !device.binding_conditions.is_empty())
}

fn newest_generation<'a>(devices: &'a Devices, mut slices: Vec<&'a SliceInfo>) -> Option<Pool<'a>> {
    let id = slices.first().copied()?.pool_id.as_str();
    let generation = |info: &SliceInfo| info.slice.spec.pool.generation;
    let newest = slices.iter().map(|info| generation(info)).max()?;
    slices.retain(|info| generation(info) == newest);
    slices.sort_by_cached_key(|info| has_binding_conditions(info));
    let whole_pool = || devices.slices_of_pool(id).filter(move |info| generation(info) == newest);
    let has_count = |count| slices.iter().all(|info| info.slice.spec.pool.resource_slice_count == count);
    let mut is_complete = has_count(slices.len());
    // From 1.35, the slices that other nodes reach count too.
    if !is_complete && devices.profile.is_at_least(Version::V1_35) {
        if devices.slices_of_pool(id).any(|info| generation(info) > newest) {
            return None;
        }
        is_complete = has_count(whole_pool().count());
    }
    let specs = || slices.iter().copied().flat_map(SliceInfo::devices).map(|(_, device)| device);
    let mut duplicate = None;
    // Validation has made the names within one slice unique.
    if slices.len() > 1 {
        let mut seen = HashSet::new();
        duplicate = specs().map(|device| device.name.as_str()).find(|name| !seen.insert(*name));
    }
    let mut counters = HashMap::new();
    if specs().any(|device| !device.consumes_counters.is_empty()) {
        counters.extend(whole_pool().flat_map(|info| amounts(info, &info.slice.spec.shared_counters)));
        for info in whole_pool() {
            let in_use = info.devices().filter(|(device_info, _)| devices.is_in_use(device_info));
            for (key, amount) in in_use.flat_map(|(_, device)| amounts(info, &device.consumes_counters)) {
                counters.entry(key).and_modify(|left: &mut Quantity| *left = *left - amount);
            }
        }
    }
    Some(Pool { id, slices, is_complete, duplicate, counters })
}

/// Returns each counter of these sets, which are a slice's own or those that one of its devices consumes.
pub(super) fn amounts<'a>(
    info: &'a SliceInfo,
    sets: &'a [CounterSet],
) -> impl Iterator<Item = (CounterKey<'a>, Quantity)> {
    let has_both = !info.slice.spec.shared_counters.is_empty() && info.devices().next().is_some();
    let scope = if has_both { info.slice.metadata.name.as_str() } else { "" };
    sets.iter().flat_map(move |set| {
        set.counters.iter().map(move |(name, counter)| ((scope, set.name.as_str(), name.as_str()), counter.value))
    })
}
