//! What the node's pods hold: its resources, its ports and the addresses of its subnet.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr};

use coracle_objects::node::Effect;
use coracle_objects::{Node, Pod};
use coracle_placement::{ResourceAmounts, Usage, matches_node, untolerated_taint};
use ipnet::Ipv4Net;

const OS_LABEL: &str = "kubernetes.io/os";

/// Both maps are by the pod's uid.
#[derive(Default)]
pub(super) struct Ledger {
    total: Usage,
    usage: HashMap<String, Usage>,
    addresses: HashMap<String, IpAddr>,
    last_address: Option<Ipv4Addr>,
}

impl Ledger {
    /// Accounts for a change that the API shows, such as a pod that an earlier agent started.
    pub(super) fn observe(&mut self, pod: &Pod, exists: bool) {
        let uid = &pod.metadata.uid;
        if !exists || pod.is_finished() {
            self.release(uid);
        } else if pod.status.start_time.is_some() {
            self.hold(uid, Usage::of(&pod.spec));
            if let Ok(ip) = pod.status.pod_ip.parse() {
                self.addresses.insert(uid.clone(), ip);
            }
        }
    }

    pub(super) fn reserve(&mut self, ip: IpAddr) {
        self.addresses.insert(ip.to_string(), ip);
    }

    fn hold(&mut self, uid: &str, usage: Usage) {
        self.total += &usage;
        if let Some(before) = self.usage.insert(uid.to_owned(), usage) {
            self.total -= &before;
        }
    }

    pub(super) fn release(&mut self, uid: &str) {
        self.addresses.remove(uid);
        if let Some(usage) = self.usage.remove(uid) {
            self.total -= &usage;
        }
    }

    /// Makes room for the pod, or gives the reason and the message of its rejection.
    pub(super) fn admit(&mut self, pod: &Pod, node: &Node) -> Result<(), (String, String)> {
        let node_os = node.metadata.labels.get(OS_LABEL);
        let asked = [
            ("PodOSSelectorNodeLabelDoesNotMatch", pod.metadata.labels.get(OS_LABEL)),
            ("PodOSNotSupported", pod.spec.os.as_ref().map(|os| &os.name)),
        ];
        if let Some((reason, _)) = asked.iter().find(|(_, os)| os.zip(node_os).is_some_and(|(os, has)| os != has)) {
            return Err(((*reason).to_owned(), "the node has another operating system".to_owned()));
        }
        let (wanted, allocatable) = (Usage::of(&pod.spec), ResourceAmounts::from(&node.status.allocatable));
        if let Some(short) = self.total.insufficient_resources(&wanted, &allocatable).next() {
            let message = format!(
                "Node didn't have enough resource: {}, requested: {}, used: {}, capacity: {}",
                short.resource, short.requested, short.used, short.allocatable
            );
            return Err((format!("OutOf{}", short.resource), message));
        }
        let (reason, why) = if !matches_node(&pod.spec, node) {
            ("NodeAffinity", "the node does not match the pod's node selector or affinity")
        } else if self.total.ports.conflicts_with(&wanted.ports) {
            ("NodePorts", "a host port that the pod asks for is taken")
        } else if untolerated_taint(&pod.spec.tolerations, &node.spec.taints, &[Effect::NoExecute]).is_some() {
            ("TaintToleration", "the pod does not tolerate a NoExecute taint of the node")
        } else {
            self.hold(&pod.metadata.uid, wanted);
            return Ok(());
        };
        Err((reason.to_owned(), format!("Predicate {reason} failed: {why}")))
    }

    /// Goes round the subnet, so that an address is reused as late as can be. The first is left for a gateway.
    pub(super) fn assign_address(&mut self, uid: &str, subnet: Ipv4Net) -> Option<IpAddr> {
        self.addresses.remove(uid);
        let taken: HashSet<&IpAddr> = self.addresses.values().collect();
        let hosts = u64::from(subnet.network().to_bits()) + 2..u64::from(subnet.broadcast().to_bits());
        let next = self.last_address.map(|last| u64::from(last.to_bits()) + 1).filter(|next| hosts.contains(next));
        let next = next.unwrap_or(hosts.start);
        let round = (next..hosts.end).chain(hosts.start..next).filter_map(|bits| u32::try_from(bits).ok());
        let free = round.map(Ipv4Addr::from_bits).find(|ip| !taken.contains(&IpAddr::V4(*ip)))?;
        self.last_address = Some(free);
        self.addresses.insert(uid.to_owned(), free.into());
        Some(free.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::parse;

    #[test]
    fn a_pod_that_does_not_fit_beside_an_adopted_one_is_rejected() {
        let node = parse(json!({
            "metadata": {"labels": {OS_LABEL: "linux"}},
            "spec": {"taints": [{"key": "soft", "effect": "NoSchedule"}]},
            "status": {"allocatable": {"cpu": "2", "pods": "9"}},
        }));
        let asking = |cpu, port| json!({"containers": [{"resources": {"requests": {"cpu": cpu}}, "ports": [{"hostPort": port}]}]});
        let status = json!({"startTime": "2026-01-01T00:00:00Z"});
        let adopted = parse(json!({"metadata": {"uid": "old"}, "spec": asking("1", 80), "status": status}));
        for (spec, reason) in [
            (asking("1", 81), None),
            (asking("1001m", 81), Some("OutOfcpu")),
            (asking("1", 80), Some("NodePorts")),
            (json!({"nodeSelector": {"disk": "ssd"}}), Some("NodeAffinity")),
            (json!({"os": {"name": "windows"}}), Some("PodOSNotSupported")),
            (json!({"os": {"name": "linux"}}), None),
        ] {
            let mut ledger = Ledger::default();
            ledger.observe(&adopted, true);
            let refusal = ledger.admit(&parse(json!({"spec": spec})), &node).err();
            assert_eq!(refusal.map(|(reason, _)| reason).as_deref(), reason);
        }
    }

    #[test]
    fn addresses_go_round_the_subnet_and_run_out() {
        let (mut ledger, subnet) = (Ledger::default(), "10.0.0.0/29".parse().unwrap());
        ledger.addresses.insert("adopted".to_owned(), [10, 0, 0, 3].into());
        ledger.assign_address("brief", subnet);
        ledger.release("brief");
        let all: Vec<_> = (0..).map_while(|n| ledger.assign_address(&n.to_string(), subnet)).collect();
        assert_eq!(all, [4, 5, 6, 2].map(|host| IpAddr::from([10, 0, 0, host])));
    }
}
