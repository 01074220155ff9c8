//! The scheduler's copy of ResourceClaims, DeviceClasses and ResourceSlices, with the writes to claims that it has
//! decided on and not yet seen.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use coracle_api::{Gate, ObjectKey, Profile, Quantity, Time, Version};
use coracle_cel::{CompileError, Program};
use coracle_objects::devices::{
    AllocatedDevice, Device, DeviceCapacity, DeviceClass, DeviceTaint, DeviceTaintRule, EXTENDED_RESOURCE_CLAIM,
    ResourceClaim, ResourceSlice,
};
use coracle_objects::pod::RequestMapping;
use coracle_objects::{Node, Pod, ResourceList, View};
use coracle_placement::selector_matches;

/// This bounds the memory that claims can tie up by having many different selectors.
const MAX_CACHED_PROGRAMS: usize = 256;
/// From 1.35, every DeviceClass provides the extended resource that is its name after this prefix.
const CLASS_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// A ResourceSlice, with its devices in the form that the allocator reads.
pub(crate) struct SliceInfo {
    pub(crate) slice: Arc<ResourceSlice>,
    /// `DRIVER/POOL`.
    pub(crate) pool_id: String,
    devices: Vec<DeviceInfo>,
}

impl SliceInfo {
    pub(crate) fn devices(&self) -> impl Iterator<Item = (&DeviceInfo, &Device)> {
        self.devices.iter().zip(self.slice.spec.devices.iter().flatten())
    }
}

pub(crate) struct DeviceInfo {
    /// `DRIVER/POOL/DEVICE`, which identifies the device in the cluster.
    pub(crate) id: String,
    pub(crate) capacity: BTreeMap<String, DeviceCapacity>,
    /// The value of `device` in selectors.
    pub(crate) variable: coracle_json::Value,
}

/// A device, or a share of one, that a claim keeps from others.
#[derive(Clone)]
pub(crate) struct Holding {
    pub(crate) device_id: String,
    /// The ID of the share, and the capacity that it consumes.
    pub(crate) share: Option<(String, ResourceList)>,
}

/// The devices that were chosen for one claim.
pub(crate) struct Allocation {
    /// The value of the claim's `status.allocation`.
    pub(crate) result: serde_json::Value,
    /// What no other claim may then get.
    pub(crate) taken: Vec<Holding>,
    /// Whether a device has binding conditions, for which the pod has to wait.
    pub(crate) has_binding_conditions: bool,
}

/// A write to one of a pod's claims.
pub(crate) struct ClaimWrite {
    pub(crate) claim: Arc<ResourceClaim>,
    pub(crate) change: ClaimChange,
}

pub(crate) enum ClaimChange {
    /// The claim gets these devices, and is reserved for the pod.
    Allocate(Allocation),
    /// The claim has devices already, and is reserved for the pod too.
    Reserve,
    /// The claim gives up its devices, which the pod cannot use.
    Deallocate,
    /// The pod gives up a claim that others still have reserved.
    Unreserve,
    /// The claim for the pod's extended resources is created from `object`, allocated, and named in the pod's status.
    Create { object: serde_json::Value, allocation: Allocation, mappings: Vec<RequestMapping> },
    /// Such a claim is deleted, because the pod cannot use it.
    Delete,
}

impl ClaimChange {
    pub(crate) fn allocation(&self) -> Option<&Allocation> {
        match self {
            Self::Allocate(allocation) | Self::Create { allocation, .. } => Some(allocation),
            Self::Reserve | Self::Deallocate | Self::Unreserve | Self::Delete => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Devices {
    pub(crate) profile: Profile,
    /// The time of the current attempt, by which binding conditions time out.
    pub(crate) now: Time,
    pub(crate) classes: HashMap<String, Arc<DeviceClass>>,
    pub(crate) taint_rules: BTreeMap<String, Arc<DeviceTaintRule>>,
    claims: HashMap<ObjectKey, Arc<ResourceClaim>>,
    /// The claims for extended resources, by the uid of their pod and by name.
    extended_resource_claims: BTreeMap<(String, String), Arc<ResourceClaim>>,
    /// The keys of each pool's slices, by `DRIVER/POOL`.
    pools: HashMap<String, BTreeSet<(String, String)>>,
    /// The slices by `spec.nodeName`, which is empty for those that several nodes can reach, and by name.
    slices: BTreeMap<(String, String), SliceInfo>,
    /// How many claims hold each device, by its id. A device counts twice between a write and its outcome.
    holders: HashMap<String, usize>,
    /// The shares of each device, by its id and then by theirs, each with such a count and its capacity.
    shares: HashMap<String, HashMap<String, (usize, ResourceList)>>,
    /// The claims that are being written, each with the devices that the write takes.
    in_flight: HashMap<ObjectKey, Vec<Holding>>,
    programs: RefCell<HashMap<String, Arc<Program>>>,
}

fn device_id(driver: &str, pool: &str, device: &str) -> String {
    format!("{driver}/{pool}/{device}")
}

/// Returns what a claim keeps from others. Admin access keeps nothing.
fn taken_by(claim: &ResourceClaim) -> Vec<Holding> {
    let holding = |each: &AllocatedDevice| Holding {
        device_id: device_id(&each.driver, &each.pool, &each.device),
        share: each.share_id.clone().map(|id| (id, each.consumed_capacity.clone())),
    };
    claim.allocated_devices().iter().filter(|each| !each.admin_access).map(holding).collect()
}

impl Devices {
    pub(crate) fn claim(&self, key: &ObjectKey) -> Option<&Arc<ResourceClaim>> {
        self.claims.get(key)
    }

    /// Adds, updates or removes a claim. Returns whether a device has become free.
    pub(crate) fn set_claim(&mut self, claim: &Arc<ResourceClaim>, exists: bool) -> bool {
        let metadata = &claim.metadata;
        if let Some(owner) =
            metadata.controller().filter(|_| metadata.annotations.contains_key(EXTENDED_RESOURCE_CLAIM))
        {
            let key = (owner.uid.clone(), metadata.name.clone());
            let claims = &mut self.extended_resource_claims;
            _ = if exists && !metadata.is_deleting() { claims.insert(key, claim.clone()) } else { claims.remove(&key) };
        }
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
        let pool_id = format!("{}/{}", spec.driver, spec.pool.name);
        if !exists {
            self.slices.remove(&key);
            if self.pools.get_mut(&pool_id).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                self.pools.remove(&pool_id);
            }
            return;
        }
        let device_info = |device: &Device| {
            let mut variable = coracle_cel::device::variable(
                &spec.driver,
                &device.attributes.clone().into(),
                &device.capacity.clone().into(),
            );
            variable["allowMultipleAllocations"] = coracle_json::Value::Bool(device.allow_multiple_allocations);
            DeviceInfo {
                id: device_id(&spec.driver, &spec.pool.name, &device.name),
                capacity: serde_json::from_value(device.capacity.clone()).unwrap_or_default(),
                variable,
            }
        };
        let devices = spec.devices.iter().flatten().map(device_info).collect();
        self.pools.entry(pool_id.clone()).or_default().insert(key.clone());
        self.slices.insert(key, SliceInfo { slice: slice.clone(), pool_id, devices });
    }

    /// Returns every slice of a pool, whichever nodes it is for.
    pub(crate) fn slices_of_pool(&self, pool_id: &str) -> impl Iterator<Item = &SliceInfo> + use<'_> {
        self.pools.get(pool_id).into_iter().flatten().filter_map(|key| self.slices.get(key))
    }

    /// Returns the claims that were made for the pod's extended resources. There is more than one only after a failure.
    pub(crate) fn extended_resource_claims(&self, pod: &Pod) -> Vec<&Arc<ResourceClaim>> {
        if self.extended_resource_claims.is_empty() {
            return Vec::new();
        }
        let uid = &pod.metadata.uid;
        let from_here = self.extended_resource_claims.range((uid.clone(), String::new())..);
        let owned = from_here.take_while(|((owner, _), _)| owner == uid).map(|(_, claim)| claim);
        owned.filter(|claim| claim.metadata.namespace == pod.metadata.namespace).collect()
    }

    /// Returns the class that provides an extended resource. Of several, it is the newest, and then the first by name.
    pub(crate) fn class_for(&self, resource: &str) -> Option<&DeviceClass> {
        if !resource.contains('/') || !self.profile.has(Gate::DRAExtendedResource) {
            return None;
        }
        let class = match resource.strip_prefix(CLASS_RESOURCE_PREFIX) {
            Some(name) => self.classes.get(name).filter(|_| self.profile.is_at_least(Version::V1_35)),
            None => (self.classes.values().filter(|class| class.spec.extended_resource_name == resource))
                .min_by_key(|class| (std::cmp::Reverse(class.metadata.creation_timestamp), &class.metadata.name)),
        };
        class.map(|class| &**class)
    }

    /// Returns a device's own taints, and those that DeviceTaintRules give it.
    pub(crate) fn taints<'a>(
        &'a self,
        slice: &'a ResourceSlice,
        device: &'a Device,
    ) -> impl Iterator<Item = &'a DeviceTaint> {
        let rules = self.taint_rules.values();
        let selecting = rules.filter(|rule| rule.selects(&slice.spec.driver, &slice.spec.pool.name, &device.name));
        device.taints.iter().chain(selecting.map(|rule| &rule.spec.taint))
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

    /// Returns whether a claim has the whole device.
    pub(crate) fn is_taken(&self, device: &DeviceInfo) -> bool {
        self.holders.contains_key(&device.id)
    }

    /// Returns whether a claim has the device or a share of it.
    pub(crate) fn is_in_use(&self, device: &DeviceInfo) -> bool {
        self.is_taken(device) || self.shares.contains_key(&device.id)
    }

    /// Returns how much of one capacity the device's shares consume.
    pub(crate) fn consumed(&self, device: &DeviceInfo, capacity: &str) -> Quantity {
        let shares = self.shares.get(&device.id).into_iter().flat_map(HashMap::values);
        shares.filter_map(|(_, consumed)| consumed.get(capacity)).fold(Quantity::ZERO, |sum, amount| sum + *amount)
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
        let taken = write.change.allocation().map(|allocation| allocation.taken.clone()).unwrap_or_default();
        self.hold(&taken);
        self.in_flight.insert(write.claim.key(), taken);
    }

    /// Forgets a write that has failed, or that the caches show. Returns whether a device has become free.
    pub(crate) fn forget(&mut self, claim: &ObjectKey) -> bool {
        self.in_flight.remove(claim).is_some_and(|taken| self.release(&taken))
    }

    fn hold(&mut self, holdings: &[Holding]) {
        for Holding { device_id, share } in holdings {
            match share {
                None => *self.holders.entry(device_id.clone()).or_default() += 1,
                Some((id, consumed)) => {
                    let shares = self.shares.entry(device_id.clone()).or_default();
                    shares.entry(id.clone()).or_insert_with(|| (0, consumed.clone())).0 += 1;
                }
            }
        }
    }

    /// Returns whether one of the devices or shares has become free.
    fn release(&mut self, holdings: &[Holding]) -> bool {
        let mut is_any_free = false;
        for Holding { device_id, share } in holdings {
            let Some((id, _)) = share else {
                match self.holders.get_mut(device_id) {
                    Some(holders) if *holders > 1 => *holders -= 1,
                    _ => is_any_free |= self.holders.remove(device_id).is_some(),
                }
                continue;
            };
            let Some(shares) = self.shares.get_mut(device_id) else { continue };
            match shares.get_mut(id) {
                Some((holders, _)) if *holders > 1 => *holders -= 1,
                _ => is_any_free |= shares.remove(id).is_some(),
            }
            if shares.is_empty() {
                self.shares.remove(device_id);
            }
        }
        is_any_free
    }
}
