//! The view of a pod's status.

use std::net::IpAddr;

use coracle_api::Time;
use serde::{Deserialize, Deserializer, Serialize};

use super::{PodResourceClaim, Resources};
use crate::{Condition, ResourceList};

/// The condition of a pod whose node has not accepted its resize. The reason is `Deferred` or [`INFEASIBLE`].
pub const RESIZE_PENDING: &str = "PodResizePending";
/// The reason for a resize that the node could not accept even if it had no other pod.
pub const INFEASIBLE: &str = "Infeasible";

/// The status of a Pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub observed_generation: i64,
    pub phase: Phase,
    pub reason: String,
    pub message: String,
    pub conditions: Vec<Condition>,
    pub nominated_node_name: String,
    pub qos_class: String,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    /// The node's address of the other IP family.
    #[serde(rename = "hostIPs", deserialize_with = "second_address")]
    pub secondary_host_ip: Option<IpAddr>,
    #[serde(rename = "podIP")]
    pub pod_ip: String,
    /// The pod's address of the other IP family.
    #[serde(rename = "podIPs", deserialize_with = "second_address")]
    pub secondary_pod_ip: Option<IpAddr>,
    pub start_time: Option<Time>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub container_statuses: Vec<ContainerStatus>,
    pub resource_claim_statuses: Vec<PodResourceClaim>,
    pub ephemeral_container_statuses: Vec<ContainerStatus>,
    pub extended_resource_claim_status: Option<Box<ExtendedResourceClaimStatus>>,
    /// The pod-level resources that the pod runs with. A cached pod has this and the next field only during a resize of
    /// `spec.resources`, and only for the resources that are named there.
    pub resources: Option<Box<Resources>>,
    /// The pod-level requests that the node has accepted. In a cached pod they lack the overhead.
    pub allocated_resources: Option<Box<ResourceList>>,
}

/// The ResourceClaim that the scheduler made for the extended resources which DeviceClasses provide.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtendedResourceClaimStatus {
    pub resource_claim_name: String,
    pub request_mappings: Vec<RequestMapping>,
}

/// A `ContainerExtendedResourceRequest`: which request of the claim gives a container one of its resources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestMapping {
    pub container_name: String,
    pub resource_name: String,
    pub request_name: String,
}

impl PodStatus {
    /// Returns the statuses of the init containers, the regular containers and the ephemeral containers, in that order.
    pub fn all_container_statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        self.init_container_statuses.iter().chain(&self.container_statuses).chain(&self.ephemeral_container_statuses)
    }
}

/// Reads the second item of `podIPs` or `hostIPs`. The first repeats another field, and keeping the lists would cost
/// every cached pod four allocations.
fn second_address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<IpAddr>, D::Error> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Address {
        ip: String,
    }
    let addresses = Option::<Vec<Address>>::deserialize(deserializer)?.unwrap_or_default();
    Ok(addresses.get(1).and_then(|address| address.ip.parse().ok()))
}

/// The phase of a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

/// The status of one container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    pub image: String,
    #[serde(rename = "imageID")]
    pub image_id: String,
    #[serde(rename = "containerID")]
    pub container_id: String,
    pub ready: bool,
    pub started: Option<bool>,
    pub restart_count: i32,
    pub state: ContainerState,
    pub last_state: ContainerState,
    /// The resources that the container runs with. A cached pod has this and the next field only during a resize.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Box<Resources>>,
    /// The requests that the node has accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocated_resources: Option<Box<ResourceList>>,
}

impl ContainerStatus {
    /// Returns whether the status shows other resources than these, which are from the container's spec.
    pub fn differs_from(&self, wanted: &Resources) -> bool {
        self.resources.as_deref().is_some_and(|actual| {
            actual != wanted
                || self.allocated_resources.as_deref().is_some_and(|allocated| *allocated != wanted.requests)
        })
    }
}

/// The state of a container. At most one field is set. Most containers are running, so the other two are boxed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerState {
    pub waiting: Option<Box<Waiting>>,
    pub running: Option<Running>,
    pub terminated: Option<Box<Terminated>>,
}

/// The details of a container that is waiting to start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Waiting {
    pub reason: String,
    pub message: String,
}

/// The details of a running container.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Running {
    pub started_at: Option<Time>,
}

/// The details of a container that has exited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: String,
    pub message: String,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
    #[serde(rename = "containerID")]
    pub container_id: String,
}
