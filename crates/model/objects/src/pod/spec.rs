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
    pub hostname_override: Option<Box<str>>,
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

    /// Returns whether a container has a rule with the action `RestartAllContainers`.
    pub fn can_restart_all_containers(&self) -> bool {
        let mut rules = self.all_containers().flat_map(|container| &container.restart_policy_rules);
        rules.any(|rule| rule.action == RestartAction::RestartAllContainers)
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
    /// Takes the place of the pod's policy. `Always` makes an init container a sidecar.
    pub restart_policy: Option<RestartPolicy>,
    pub restart_policy_rules: Vec<RestartRule>,
    /// A cached pod has only the mounts of image volumes.
    pub volume_mounts: Vec<VolumeMount>,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
}

impl Container {
    /// Returns whether this init container is a sidecar, which keeps running beside the main containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy == Some(RestartPolicy::Always)
    }

    /// Returns the action of the first restart rule that matches the exit code.
    pub fn restart_action(&self, exit_code: i32) -> Option<RestartAction> {
        let matches =
            |rule: &&RestartRule| rule.exit_codes.values.contains(&exit_code) == (rule.exit_codes.operator == "In");
        self.restart_policy_rules.iter().find(matches).map(|rule| rule.action)
    }

    /// Returns whether the container starts again after this exit: by a rule, by its own policy, or else by its pod's.
    pub fn restarts_after(&self, exit_code: i32, pod_policy: RestartPolicy) -> bool {
        self.restart_action(exit_code).is_some()
            || match self.restart_policy.unwrap_or(pod_policy) {
                RestartPolicy::Always => true,
                RestartPolicy::OnFailure => exit_code != 0,
                RestartPolicy::Never => false,
            }
    }
}

/// A `ContainerRestartRule`: what follows when a container exits with certain codes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RestartRule {
    pub action: RestartAction,
    pub exit_codes: ExitCodes,
}

/// The `action` of a [`RestartRule`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum RestartAction {
    #[default]
    Restart,
    RestartAllContainers,
}

/// The exit codes that a [`RestartRule`] matches.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct ExitCodes {
    /// Either `In` or `NotIn`.
    pub operator: String,
    pub values: Vec<i32>,
}

/// A container's mount, reduced to the name of its volume.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct VolumeMount {
    pub name: String,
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
    /// `Exists`, `Equal`, `Lt` or `Gt`. The empty string means `Equal`.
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
            && match self.operator.as_str() {
                "Exists" => true,
                "Lt" => integer(&taint.value).zip(integer(&self.value)).is_some_and(|(value, bound)| value < bound),
                "Gt" => integer(&taint.value).zip(integer(&self.value)).is_some_and(|(value, bound)| value > bound),
                _ => self.value == taint.value,
            }
    }
}

/// Parses an integer in its canonical form. A taint whose value has a plus sign or leading zeros matches no comparison.
fn integer(text: &str) -> Option<i64> {
    text.parse().ok().filter(|number: &i64| number.to_string() == text)
}

/// A volume of a pod, reduced to the sources that refer to other objects or to images.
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
    pub image: Option<Box<ImageSource>>,
}

/// An `ImageVolumeSource`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageSource {
    pub reference: String,
    pub pull_policy: String,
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
