//! The views of the kinds of dynamic resource allocation, in the API group `resource.k8s.io`.

mod capacity;
mod taints;

use coracle_api::Time;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::capacity::*;
pub use self::taints::*;
use crate::pod::NodeSelector;
use crate::{Condition, ObjectMeta, Pod, ResourceList, resource};

/// The finalizer that keeps a ResourceClaim while the scheduler's allocation stands.
pub const DELETE_PROTECTION: &str = "resource.kubernetes.io/delete-protection";
/// The annotation of a ResourceClaim that the scheduler made for a pod's extended resources.
pub const EXTENDED_RESOURCE_CLAIM: &str = "resource.kubernetes.io/extended-resource-claim";
/// The most devices that one ResourceClaim can hold.
pub const MAX_DEVICES_PER_CLAIM: usize = 32;
/// The most consumers that one ResourceClaim can be reserved for.
pub const MAX_CONSUMERS: usize = 256;

/// A request for devices.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceClaim {
    pub metadata: ObjectMeta,
    pub spec: ResourceClaimSpec,
    pub status: ResourceClaimStatus,
}

resource!(ResourceClaim, "resource.k8s.io", "v1", "resourceclaims");

impl ResourceClaim {
    /// Returns the requests, each of which must be met.
    pub fn requests(&self) -> &[DeviceRequest] {
        self.spec.devices.requests.as_deref().unwrap_or_default()
    }

    /// Returns the devices that the claim holds.
    pub fn allocated_devices(&self) -> &[AllocatedDevice] {
        self.status.allocation.as_ref().map_or(&[], |allocation| &allocation.devices.results)
    }

    /// Returns whether the driver has reported this condition as true for one of the claim's devices.
    pub fn has_device_condition(&self, device: &AllocatedDevice, r#type: &str) -> bool {
        self.status.devices.iter().any(|status| {
            (&status.driver, &status.pool, &status.device) == (&device.driver, &device.pool, &device.device)
                && Condition::is_true(status.conditions.as_deref().unwrap_or_default(), r#type)
        })
    }

    /// Returns whether the pod is among the claim's consumers.
    pub fn is_reserved_for(&self, pod: &Pod) -> bool {
        self.status.reserved_for.iter().any(|consumer| consumer.uid == pod.metadata.uid)
    }

    /// Returns the value of `status.reservedFor` that has the pod among the consumers.
    pub fn consumers_with(&self, pod: &Pod) -> Vec<Consumer> {
        let mut consumers = self.status.reserved_for.clone();
        if !self.is_reserved_for(pod) {
            let ObjectMeta { name, uid, .. } = &pod.metadata;
            consumers.push(Consumer {
                api_group: String::new(),
                resource: "pods".to_owned(),
                name: name.clone(),
                uid: uid.clone(),
            });
        }
        consumers
    }
}

/// The spec of a ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ResourceClaimSpec {
    pub devices: DeviceClaim,
}

/// The devices that a claim asks for.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    /// The server writes null if there are no requests.
    requests: Option<Vec<DeviceRequest>>,
    pub constraints: Vec<DeviceConstraint>,
    pub config: Vec<DeviceConfiguration>,
}

/// One request of a claim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceRequest {
    pub name: String,
    exactly: Option<ExactDeviceRequest>,
    first_available: Vec<ExactDeviceRequest>,
}

impl DeviceRequest {
    /// Returns the ways in which the request can be met, in order of preference.
    pub fn alternatives(&self) -> impl Iterator<Item = &ExactDeviceRequest> {
        self.exactly.iter().chain(&self.first_available)
    }
}

/// The `exactly` of a request, or one of its subrequests under `firstAvailable`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExactDeviceRequest {
    /// The name of a subrequest. It is empty under `exactly`.
    pub name: String,
    pub device_class_name: String,
    pub selectors: Vec<DeviceSelector>,
    /// The number of devices, or `None` with `allocationMode: All`.
    pub count: Option<usize>,
    pub admin_access: bool,
    pub tolerations: Vec<DeviceToleration>,
    pub capacity: CapacityRequirements,
}

/// A condition that a device must meet.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceSelector {
    pub cel: CelDeviceSelector,
}

/// A CEL expression over the variable `device`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CelDeviceSelector {
    pub expression: String,
}

/// An attribute that must have the same value in all the devices of some requests, or another value in each.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceConstraint {
    /// The requests that are constrained. If it is empty, they all are.
    pub requests: Vec<String>,
    pub match_attribute: String,
    pub distinct_attribute: String,
}

/// Parameters for a driver, from a claim or from a class.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceConfiguration {
    /// The requests that the parameters are for. If it is empty, they are for all.
    pub requests: Vec<String>,
    pub opaque: Value,
}

/// The status of a ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceClaimStatus {
    pub allocation: Option<AllocationResult>,
    pub reserved_for: Vec<Consumer>,
    pub devices: Vec<AllocatedDeviceStatus>,
}

/// What a driver reports about an allocated device.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct AllocatedDeviceStatus {
    pub driver: String,
    pub pool: String,
    pub device: String,
    /// The server writes null if there are no conditions.
    pub conditions: Option<Vec<Condition>>,
}

/// The devices that a claim holds, and the nodes that can reach them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocationResult {
    pub devices: DeviceAllocationResult,
    /// The nodes that can reach the devices, or `None` if all can.
    pub node_selector: Option<NodeSelector>,
    pub allocation_timestamp: Option<Time>,
}

/// The devices of an allocation.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct DeviceAllocationResult {
    pub results: Vec<AllocatedDevice>,
}

/// A `DeviceRequestAllocationResult`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AllocatedDevice {
    pub driver: String,
    pub pool: String,
    pub device: String,
    pub admin_access: bool,
    pub tolerations: Vec<DeviceToleration>,
    /// Set if the claim has only a share of the device.
    #[serde(rename = "shareID")]
    pub share_id: Option<String>,
    pub consumed_capacity: ResourceList,
    pub binding_conditions: Vec<String>,
    pub binding_failure_conditions: Vec<String>,
}

/// A `ResourceClaimConsumerReference`: an object that may use a claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Consumer {
    pub api_group: String,
    pub resource: String,
    pub name: String,
    pub uid: String,
}

/// A category of devices.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct DeviceClass {
    pub metadata: ObjectMeta,
    pub spec: DeviceClassSpec,
}

resource!(DeviceClass, "resource.k8s.io", "v1", "deviceclasses");

/// The spec of a DeviceClass.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClassSpec {
    pub extended_resource_name: String,
    pub selectors: Vec<DeviceSelector>,
    pub config: Vec<DeviceConfiguration>,
}

/// Some of the devices in one of a driver's pools.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ResourceSlice {
    pub metadata: ObjectMeta,
    pub spec: ResourceSliceSpec,
}

resource!(ResourceSlice, "resource.k8s.io", "v1", "resourceslices");

/// The spec of a ResourceSlice. If it has neither a node's name nor a selector, every node can reach its devices,
/// except those that name their own nodes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSliceSpec {
    pub driver: String,
    pub pool: ResourcePool,
    pub node_name: String,
    pub node_selector: Option<NodeSelector>,
    /// The server writes null if there are no devices.
    pub devices: Option<Vec<Device>>,
    pub shared_counters: Vec<CounterSet>,
}

/// The pool that a slice belongs to.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourcePool {
    pub name: String,
    pub generation: i64,
    pub resource_slice_count: usize,
}

/// One device of a slice.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub name: String,
    pub attributes: Value,
    pub capacity: Value,
    /// This and the next field are set only in a slice with `perDeviceNodeSelection`.
    pub node_name: String,
    pub node_selector: Option<NodeSelector>,
    pub taints: Vec<DeviceTaint>,
    pub consumes_counters: Vec<CounterSet>,
    pub allow_multiple_allocations: bool,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<String>,
    pub binding_failure_conditions: Vec<String>,
}
