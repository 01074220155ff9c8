//! The view of a pod's spec.

use serde::{Deserialize, Serialize};

use super::{Affinity, AnySource, EnvVar, Projected, Source, TopologySpreadConstraint};
use crate::ResourceList;
use crate::node::{Effect, Taint};

/// The spec of a Pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    pub scheduler_name: String,
    pub priority: i32,
    pub priority_class_name: String,
    pub preemption_policy: String,
    pub scheduling_gates: Vec<SchedulingGate>,
    pub node_selector: coracle_api::Labels,
    pub affinity: Option<Box<Affinity>>,
    pub tolerations: Vec<Toleration>,
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
    /// The pod-level resources, which take the place of the sum over the containers.
    pub resources: Resources,
    pub overhead: ResourceList,
    pub host_network: bool,
    pub restart_policy: RestartPolicy,
    pub termination_grace_period_seconds: Option<i64>,
    pub active_deadline_seconds: Option<i64>,
    pub readiness_gates: Vec<ReadinessGate>,
    pub hostname: String,
    pub subdomain: String,
    pub volumes: Vec<Volume>,
    pub os: Option<Box<PodOs>>,
    pub resource_claims: Vec<PodResourceClaim>,
}

/// An entry of `spec.resourceClaims`, or of `status.resourceClaimStatuses`, which has no template.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodResourceClaim {
    pub name: String,
    pub resource_claim_name: Option<String>,
    pub resource_claim_template_name: Option<String>,
}

impl PodSpec {
    /// Returns the init containers, the regular containers and the ephemeral containers, in that order.
    pub fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(&self.containers).chain(&self.ephemeral_containers)
    }
}

/// The operating system that a pod needs.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PodOs {
    pub name: String,
}

/// When a container is restarted after it exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RestartPolicy {
    #[default]
    Always,
    OnFailure,
    Never,
}

/// A gate that keeps a pod from being scheduled until it is removed.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SchedulingGate {
    pub name: String,
}

/// An extra condition that must be `True` for a pod to be ready.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

/// A regular, init or ephemeral container.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    pub image_pull_policy: String,
    pub resources: Resources,
    pub resize_policy: Vec<ResizePolicy>,
    pub ports: Vec<ContainerPort>,
    pub env: Vec<EnvVar>,
    pub env_from: Vec<AnySource>,
    /// `Always` makes an init container a sidecar.
    pub restart_policy: Option<RestartPolicy>,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
}

impl Container {
    /// Returns whether this init container is a sidecar, which keeps running beside the main containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(RestartPolicy::Always)
    }
}

/// A `ContainerResizePolicy`: whether a change of one resource restarts the container.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResizePolicy {
    pub resource_name: String,
    /// Either `NotRequired` or `RestartContainer`.
    pub restart_policy: String,
}

/// The `ResourceRequirements` of a container, a pod or a claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resources {
    pub requests: ResourceList,
    pub limits: ResourceList,
}

/// A port that a container exposes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerPort {
    pub name: String,
    pub container_port: i32,
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    pub host_ip: String,
    pub protocol: String,
}

/// A pod's permission to run on nodes that have matching taints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Toleration {
    pub key: String,
    /// Either `Exists` or `Equal`. The empty string means `Equal`.
    pub operator: String,
    pub value: String,
    pub effect: Option<Effect>,
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    /// Returns whether this toleration matches the taint.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

/// A volume of a pod, reduced to the sources that refer to other objects.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    pub config_map: Option<Box<Source>>,
    pub secret: Option<Box<Source>>,
    pub projected: Projected,
    pub persistent_volume_claim: Option<ClaimSource>,
    /// Set if the volume's claim is created for the pod. The claim is named `POD-VOLUME`.
    pub ephemeral: Option<EphemeralSource>,
}

/// A `PersistentVolumeClaimVolumeSource`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSource {
    pub claim_name: String,
}

/// An `EphemeralVolumeSource`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct EphemeralSource {
    pub volume_claim_template: serde_json::Value,
}
