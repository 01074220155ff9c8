//! Computes the status that the agent reports for its Node. It does no I/O.

use coracle_api::{Gate, Profile, Quantity, Time};
use coracle_objects::node::{NodeAddress, REGISTERED_BY_ANNOTATION};
use coracle_objects::{Condition, ConditionStatus, Node, ResourceList};
use serde_json::{Value, json};

use crate::config::Config;
use crate::machine::Machine;

/// The type, status, reason and message of each condition. The agent always reports a healthy node.
const CONDITIONS: [(&str, bool, &str, &str); 6] = [
    ("NetworkUnavailable", false, "NetworkReady", "the pod network is set up"),
    ("OutOfDisk", false, "KubeletHasSufficientDisk", "the node has enough disk space"),
    ("MemoryPressure", false, "KubeletHasSufficientMemory", "the node has enough memory"),
    ("DiskPressure", false, "KubeletHasNoDiskPressure", "the node has no disk pressure"),
    ("PIDPressure", false, "KubeletHasSufficientPID", "the node has enough process IDs"),
    ("Ready", true, "KubeletReady", "the agent is ready to run pods"),
];

/// The features that a node declares while their gates are on, in the order of their names.
const DECLARED_FEATURES: [(&str, Gate); 4] = [
    ("ExtendWebSocketsToKubelet", Gate::ExtendWebSocketsToKubelet),
    ("InPlacePodLevelResourcesVerticalScaling", Gate::InPlacePodLevelResourcesVerticalScaling),
    ("InPlacePodVerticalScalingInitContainers", Gate::InPlacePodVerticalScalingInitContainers),
    ("RestartAllContainersOnContainerExits", Gate::RestartAllContainersOnContainerExits),
];

/// Returns whether the Ready condition is missing or Unknown, which the node controller sets when heartbeats stop.
pub(super) fn is_readiness_unknown(node: &Node) -> bool {
    Condition::find(&node.status.conditions, "Ready").is_none_or(|ready| ready.status == ConditionStatus::Unknown)
}

/// Returns the status for a strategic merge patch that only renews the conditions' heartbeats.
pub(super) fn heartbeat_patch(now: Time) -> Value {
    json!({"conditions": CONDITIONS.map(|(r#type, ..)| json!({"type": r#type, "lastHeartbeatTime": now}))})
}

/// The status that the Node should have, given the one that it has.
pub(super) struct StatusReport<'a> {
    machine: &'a Machine,
    profile: Profile,
    runtime_version: &'a str,
    node: &'a Node,
    capacity: ResourceList,
    allocatable: ResourceList,
}

impl<'a> StatusReport<'a> {
    /// Keeps the amounts that someone else wrote, such as those of an extended resource. Only the first report of an
    /// agent resets its own amounts, and only on a Node that an agent created.
    pub(super) fn new(
        machine: &'a Machine,
        config: &Config,
        profile: Profile,
        runtime_version: &'a str,
        node: &'a Node,
        is_first_report: bool,
    ) -> Self {
        let mut configured = machine.capacity.clone();
        configured.insert("pods".to_owned(), Quantity::from_units(config.max_pods.into()));
        configured.extend(config.capacity.iter().cloned());

        let is_registered_by_agent = node.metadata.annotations.contains_key(REGISTERED_BY_ANNOTATION);
        let mut capacity = configured.clone();
        capacity.extend(node.status.capacity.clone());
        if is_registered_by_agent && is_first_report {
            capacity.extend(configured);
        }
        let mut allocatable = capacity.clone();
        if !is_registered_by_agent {
            let kept = node.status.allocatable.iter().filter(|(name, _)| capacity.contains_key(*name));
            allocatable.extend(kept.map(|(name, amount)| (name.clone(), capacity[name].min(*amount))));
        }
        Self { machine, profile, runtime_version, node, capacity, allocatable }
    }

    fn addresses(&self) -> Vec<NodeAddress> {
        let Machine { internal_ip, secondary_ip, external_ip, name, .. } = self.machine;
        let internal = std::iter::once(internal_ip).chain(secondary_ip).map(|ip| ("InternalIP", ip.to_string()));
        let all = internal.chain([("ExternalIP", external_ip.to_string()), ("Hostname", name.clone())]);
        all.map(|(r#type, address)| NodeAddress { r#type: r#type.to_owned(), address }).collect()
    }

    /// Returns `None` if nodes declare no features in this cluster.
    fn declared_features(&self) -> Option<Vec<&'static str>> {
        let enabled = DECLARED_FEATURES.into_iter().filter(|(_, gate)| self.profile.has(*gate));
        self.profile.has(Gate::NodeDeclaredFeatures).then(|| enabled.map(|(name, _)| name).collect())
    }

    /// Returns whether the Node's stored status needs correcting.
    pub(super) fn differs_from_node(&self) -> bool {
        let status = &self.node.status;
        let is_unchanged = |&(r#type, is_true, ..): &(&str, bool, &str, &str)| {
            Condition::find(&status.conditions, r#type).is_some_and(|condition| condition.status == is_true.into())
        };
        (&status.capacity, &status.allocatable) != (&self.capacity, &self.allocatable)
            || !self.addresses().iter().all(|address| status.addresses.contains(address))
            || !CONDITIONS.iter().all(is_unchanged)
            || self.declared_features().is_some_and(|features| status.declared_features != features)
    }

    /// Returns the status for a strategic merge patch. Addresses merge by their type, so a list with two InternalIPs
    /// has to be replaced as a whole.
    pub(super) fn to_patch(&self, now: Time) -> Value {
        let mut status = self.to_json(now);
        let stored_ips = self.node.status.addresses.iter().filter(|address| address.r#type == "InternalIP").count();
        if let Some(addresses) = status["addresses"].as_array_mut()
            && (self.machine.secondary_ip.is_some() || stored_ips > 1)
        {
            addresses.push(json!({"$patch": "replace"}));
        }
        status
    }

    /// Returns the status, for a create.
    pub(super) fn to_json(&self, now: Time) -> Value {
        let conditions = CONDITIONS.map(|(r#type, is_true, reason, message)| {
            Condition { last_heartbeat_time: Some(now), ..Condition::new(r#type, is_true, reason, message) }
                .with_transition_time(&self.node.status.conditions, now)
        });
        let mut allocatable = json!(self.allocatable);
        for removed in self.node.status.allocatable.keys().filter(|name| !self.allocatable.contains_key(*name)) {
            allocatable[removed] = Value::Null;
        }
        let mut status = json!({
            "capacity": self.capacity,
            "allocatable": allocatable,
            "conditions": conditions,
            "addresses": self.addresses(),
            "nodeInfo": {
                "operatingSystem": self.machine.os,
                "architecture": self.machine.architecture(),
                "osImage": self.machine.os_image,
                "kernelVersion": self.machine.kernel_version,
                "kubeletVersion": self.profile.version().release(),
                "kubeProxyVersion": self.profile.version().release(),
                "containerRuntimeVersion": self.runtime_version,
            },
        });
        if let Some(features) = self.declared_features() {
            status["declaredFeatures"] = json!(features);
        }
        status
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::parse;

    fn machine() -> Machine {
        Machine::simulated("n", [192, 0, 2, 1].into())
    }

    #[test]
    fn only_a_starting_agent_resets_the_capacity_and_only_of_its_own_node() {
        let status = json!({"capacity": {"cpu": "16", "x.io/gpu": "2"}, "allocatable": {"cpu": "15"}});
        for (annotations, is_first_report, expected) in [
            (json!({}), true, ["16", "15"]),
            (json!({REGISTERED_BY_ANNOTATION: "agent"}), true, ["4", "4"]),
            (json!({REGISTERED_BY_ANNOTATION: "agent"}), false, ["16", "16"]),
        ] {
            let node = parse(json!({"metadata": {"annotations": annotations}, "status": status}));
            let reported =
                StatusReport::new(&machine(), &Config::default(), Profile::default(), "", &node, is_first_report)
                    .to_json(Time::default());
            assert_eq!([&reported["capacity"]["cpu"], &reported["allocatable"]["cpu"]], expected);
            assert_eq!([&reported["allocatable"]["x.io/gpu"], &reported["allocatable"]["pods"]], ["2", "110"]);
        }
    }

    #[test]
    fn a_report_does_not_differ_once_it_is_written() {
        let machine = machine();
        let config = Config::default();
        let blank = Node::default();
        let first = StatusReport::new(&machine, &config, Profile::default(), "", &blank, true);
        let written = parse(json!({"status": first.to_json(Time::default())}));
        assert!(
            first.differs_from_node()
                && !StatusReport::new(&machine, &config, Profile::default(), "", &written, false).differs_from_node()
        );
    }
}
