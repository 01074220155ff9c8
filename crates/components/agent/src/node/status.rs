//! What the agent says about its node.

use coracle_api::{KUBERNETES_VERSION, Quantity, Time};
use coracle_objects::node::NodeAddress;
use coracle_objects::{Condition, ConditionStatus, Node, ResourceList};
use serde_json::{Value, json};

use crate::{Config, Machine};

/// Marks a node that an agent created, whose capacity is therefore the agent's to set.
pub(super) const REGISTERED_BY: &str = "coracle.dev/registered-by";

const CONDITIONS: [(&str, bool, &str, &str); 6] = [
    ("NetworkUnavailable", false, "NetworkReady", "the pod network is set up"),
    ("OutOfDisk", false, "KubeletHasSufficientDisk", "the node has enough disk space"),
    ("MemoryPressure", false, "KubeletHasSufficientMemory", "the node has enough memory"),
    ("DiskPressure", false, "KubeletHasNoDiskPressure", "the node has no disk pressure"),
    ("PIDPressure", false, "KubeletHasSufficientPID", "the node has enough process IDs"),
    ("Ready", true, "KubeletReady", "the agent is ready to run pods"),
];

pub(super) fn is_thought_lost(node: &Node) -> bool {
    Condition::find(&node.status.conditions, "Ready").is_none_or(|ready| ready.status == ConditionStatus::Unknown)
}

pub(super) struct Report<'a> {
    machine: &'a Machine,
    runtime: &'a str,
    node: &'a Node,
    capacity: ResourceList,
    allocatable: ResourceList,
}

impl<'a> Report<'a> {
    /// Amounts that someone else wrote are kept, except that a `starting` agent resets those of its own node.
    pub(super) fn new(machine: &'a Machine, config: &Config, runtime: &'a str, node: &'a Node, starting: bool) -> Self {
        let mut own = machine.capacity.clone();
        own.insert("pods".to_owned(), Quantity::from_units(config.max_pods.into()));
        own.extend(config.capacity.iter().cloned());

        let is_ours = node.metadata.annotations.contains_key(REGISTERED_BY);
        let mut capacity = own.clone();
        capacity.extend(node.status.capacity.clone());
        if is_ours && starting {
            capacity.extend(own);
        }
        let mut allocatable = capacity.clone();
        if !is_ours {
            let kept = node.status.allocatable.iter().filter(|(name, _)| capacity.contains_key(*name));
            allocatable.extend(kept.map(|(name, amount)| (name.clone(), capacity[name].min(*amount))));
        }
        Self { machine, runtime, node, capacity, allocatable }
    }

    fn addresses(&self) -> [NodeAddress; 3] {
        let Machine { internal_ip, external_ip, name, .. } = self.machine;
        [("InternalIP", internal_ip.to_string()), ("ExternalIP", external_ip.to_string()), ("Hostname", name.clone())]
            .map(|(r#type, address)| NodeAddress { r#type: r#type.to_owned(), address })
    }

    /// Whether the node says anything else now.
    pub(super) fn is_news(&self) -> bool {
        let status = &self.node.status;
        let stands = |&(r#type, holds, ..): &(&str, bool, &str, &str)| {
            Condition::find(&status.conditions, r#type).is_some_and(|it| it.status == holds.into())
        };
        (&status.capacity, &status.allocatable) != (&self.capacity, &self.allocatable)
            || !self.addresses().iter().all(|address| status.addresses.contains(address))
            || !CONDITIONS.iter().all(stands)
    }

    pub(super) fn to_json(&self, now: Time) -> Value {
        let conditions = CONDITIONS.map(|(r#type, holds, reason, message)| {
            Condition { last_heartbeat_time: Some(now), ..Condition::new(r#type, holds, reason, message) }
                .with_transition_time(&self.node.status.conditions, now)
        });
        let mut allocatable = json!(self.allocatable);
        for withdrawn in self.node.status.allocatable.keys().filter(|name| !self.allocatable.contains_key(*name)) {
            allocatable[withdrawn] = Value::Null;
        }
        json!({
            "capacity": self.capacity,
            "allocatable": allocatable,
            "conditions": conditions,
            "addresses": self.addresses(),
            "nodeInfo": {
                "operatingSystem": self.machine.os,
                "architecture": self.machine.architecture(),
                "osImage": self.machine.os_image,
                "kernelVersion": self.machine.kernel_version,
                "kubeletVersion": KUBERNETES_VERSION,
                "kubeProxyVersion": KUBERNETES_VERSION,
                "containerRuntimeVersion": self.runtime,
            },
        })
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
        for (annotations, starting, expected) in [
            (json!({}), true, ["16", "15"]),
            (json!({REGISTERED_BY: "agent"}), true, ["4", "4"]),
            (json!({REGISTERED_BY: "agent"}), false, ["16", "16"]),
        ] {
            let node = parse(json!({"metadata": {"annotations": annotations}, "status": status}));
            let said = Report::new(&machine(), &Config::default(), "", &node, starting).to_json(Time::default());
            assert_eq!([&said["capacity"]["cpu"], &said["allocatable"]["cpu"]], expected);
            assert_eq!([&said["allocatable"]["x.io/gpu"], &said["allocatable"]["pods"]], ["2", "110"]);
        }
    }

    #[test]
    fn a_report_is_not_news_once_it_is_written() {
        let (machine, config, blank) = (machine(), Config::default(), Node::default());
        let first = Report::new(&machine, &config, "", &blank, true);
        let written = parse(json!({"status": first.to_json(Time::default())}));
        assert!(first.is_news() && !Report::new(&machine, &config, "", &written, false).is_news());
    }
}
