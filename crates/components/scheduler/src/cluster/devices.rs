//! The scheduler's copy of ResourceClaims, DeviceClasses and ResourceSlices, with the writes to claims that it has
//! decided on and not yet seen.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use coracle_api::ObjectKey;
use coracle_cel::{CompileError, Program};
use coracle_objects::devices::{Device, DeviceClass, ResourceClaim, ResourceSlice};
use coracle_objects::{Node, View};
use coracle_placement::selector_matches;

/// This bounds the memory that claims can tie up by having many different selectors.
const MAX_CACHED_PROGRAMS: usize = 256;

/// A ResourceSlice, with its devices in the form that the allocator reads.
pub(crate) struct SliceInfo {
    pub(crate) slice: Arc<ResourceSlice>,
    pub(crate) devices: Vec<DeviceInfo>,
}

pub(crate) struct DeviceInfo {
    /// `DRIVER/POOL/DEVICE`, which identifies the device in the cluster.
    pub(crate) id: String,
    pub(crate) name: String,
    /// The value of `device` in selectors.
    pub(crate) variable: coracle_json::Value,
}

/// The devices that were chosen for one claim.
pub(crate) struct Allocation {
    /// The value of the claim's `status.allocation`.
    pub(crate) result: serde_json::Value,
    /// The ids of the devices that no other claim may then get.
    pub(crate) taken: Vec<String>,
}

/// A write to the status of one of a pod's claims.
pub(crate) struct ClaimWrite {
    pub(crate) claim: Arc<ResourceClaim>,
    pub(crate) change: ClaimChange,
}

pub(crate) enum ClaimChange {
    /// The claim gets these devices, and is reserved for the pod.
    Allocate(Allocation),
    /// The claim has devices already, and is reserved for the pod too.
    Reserve,
    /// The claim gives up its devices, which are on a node that the pod cannot use.
    Deallocate,
}

#[derive(Default)]
pub(crate) struct Devices {
    pub(crate) classes: HashMap<String, Arc<DeviceClass>>,
    claims: HashMap<ObjectKey, Arc<ResourceClaim>>,
    /// The slices by `spec.nodeName`, which is empty for those that several nodes can reach, and by name.
    slices: BTreeMap<(String, String), SliceInfo>,
    /// How many claims hold each device, by its id. A device counts twice between a write and its outcome.
    holders: HashMap<String, usize>,
    /// The claims that are being written, each with the devices that the write takes.
    in_flight: HashMap<ObjectKey, Vec<String>>,
    programs: RefCell<HashMap<String, Arc<Program>>>,
}

fn device_id(driver: &str, pool: &str, device: &str) -> String {
    format!("{driver}/{pool}/{device}")
}

/// Returns the ids of the devices that a claim keeps from others. Admin access keeps none.
fn taken_by(claim: &ResourceClaim) -> Vec<String> {
    let results = claim.status.allocation.iter().flat_map(|allocation| &allocation.devices.results);
    results.filter(|each| !each.admin_access).map(|each| device_id(&each.driver, &each.pool, &each.device)).collect()
}

impl Devices {
    pub(crate) fn claim(&self, key: &ObjectKey) -> Option<&Arc<ResourceClaim>> {
        self.claims.get(key)
    }

    /// Adds, updates or removes a claim. Returns whether a device has become free.
    pub(crate) fn set_claim(&mut self, claim: &Arc<ResourceClaim>, exists: bool) -> bool {
        let old = if exists {
            self.hold(&taken_by(claim));
            self.claims.insert(claim.key(), claim.clone())
        } else {
            self.claims.remove(&claim.key())
        };
        old.is_some_and(|old| self.release(&taken_by(&old)))
    }

    pub(crate) fn set_slice(&mut self, slice: &Arc<ResourceSlice>, exists: bool) {
        let spec = &slice.spec;
        let key = (spec.node_name.clone(), slice.metadata.name.clone());
        if !exists {
            self.slices.remove(&key);
            return;
        }
        let device_info = |device: &Device| DeviceInfo {
            id: device_id(&spec.driver, &spec.pool.name, &device.name),
            name: device.name.clone(),
            variable: coracle_cel::device::variable(
                &spec.driver,
                &device.attributes.clone().into(),
                &device.capacity.clone().into(),
            ),
        };
        let devices = spec.devices.iter().flatten().map(device_info).collect();
        self.slices.insert(key, SliceInfo { slice: slice.clone(), devices });
    }

    /// Returns the slices whose devices the node can reach.
    pub(crate) fn slices_for(&self, node: &Node) -> Vec<&SliceInfo> {
        let mut reachable = Vec::new();
        for node_name in [node.metadata.name.as_str(), ""] {
            let from_here = self.slices.range((node_name.to_owned(), String::new())..);
            reachable.extend(from_here.take_while(|((name, _), _)| name == node_name).map(|(_, info)| info));
        }
        reachable.retain(|info| info.slice.spec.node_selector.as_ref().is_none_or(|it| selector_matches(it, node)));
        reachable
    }

    pub(crate) fn is_taken(&self, device: &DeviceInfo) -> bool {
        self.holders.contains_key(&device.id)
    }

    /// Returns a compiled device selector.
    pub(crate) fn program(&self, expression: &str) -> Result<Arc<Program>, CompileError> {
        let mut programs = self.programs.borrow_mut();
        if let Some(program) = programs.get(expression) {
            return Ok(program.clone());
        }
        if programs.len() >= MAX_CACHED_PROGRAMS {
            programs.clear();
        }
        let program = Arc::new(coracle_cel::device::environment().compile(expression)?);
        programs.insert(expression.to_owned(), program.clone());
        Ok(program)
    }

    pub(crate) fn is_being_written(&self, claim: &ObjectKey) -> bool {
        self.in_flight.contains_key(claim)
    }

    /// Treats a write's devices as taken, so that no other claim gets them before the write is seen.
    pub(crate) fn assume(&mut self, write: &ClaimWrite) {
        let taken = match &write.change {
            ClaimChange::Allocate(allocation) => allocation.taken.clone(),
            ClaimChange::Reserve | ClaimChange::Deallocate => Vec::new(),
        };
        self.hold(&taken);
        self.in_flight.insert(write.claim.key(), taken);
    }

    /// Forgets a write that has failed, or that the caches show. Returns whether a device has become free.
    pub(crate) fn forget(&mut self, claim: &ObjectKey) -> bool {
        self.in_flight.remove(claim).is_some_and(|taken| self.release(&taken))
    }

    fn hold(&mut self, ids: &[String]) {
        ids.iter().for_each(|id| *self.holders.entry(id.clone()).or_default() += 1);
    }

    /// Returns whether one of the devices has become free.
    fn release(&mut self, ids: &[String]) -> bool {
        let mut is_any_free = false;
        for id in ids {
            match self.holders.get_mut(id) {
                Some(holders) if *holders > 1 => *holders -= 1,
                _ => is_any_free |= self.holders.remove(id).is_some(),
            }
        }
        is_any_free
    }
}
