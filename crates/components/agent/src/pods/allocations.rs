//! Accounts for what the node's pods use: its resources, its host ports and the addresses of its subnet. It does no
//! I/O.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;

use coracle_api::ObjectKey;
use coracle_objects::network::address_at;
use coracle_objects::node::Effect;
use coracle_objects::pod::INFEASIBLE;
use coracle_objects::{Node, Pod, View};
use coracle_placement::{InsufficientResource, ResourceAmounts, Usage, matches_node, untolerated_taint};

use super::subnets::PodSubnets;

const OS_LABEL: &str = "kubernetes.io/os";

/// What each pod has been given, and the sum.
#[derive(Default)]
pub(super) struct NodeAllocations {
    total: Usage,
    /// The requests and host ports of each pod, by its uid.
    usage: HashMap<String, Usage>,
    /// The address of each pod, by its uid. A reserved address is its own key.
    addresses: HashMap<String, IpAddr>,
    /// The offset in the subnet at which the next search for an address begins.
    next_offset: u128,
    /// The pods whose resize is waiting for room.
    deferred: BTreeSet<ObjectKey>,
}

fn describe(InsufficientResource { resource, requested, used, allocatable }: InsufficientResource) -> String {
    format!(
        "Node didn't have enough resource: {resource}, requested: {requested}, used: {used}, capacity: {allocatable}"
    )
}

/// Returns a resource that the node lacks for the pod. One that a ResourceClaim provides is not the node's to give.
fn first_shortage<'a>(
    used: &'a Usage,
    pod: &Pod,
    requested: &'a Usage,
    allocatable: &'a ResourceAmounts,
) -> Option<InsufficientResource<'a>> {
    used.insufficient_resources(requested, allocatable).find(|shortage| !pod.has_claim_for(shortage.resource))
}

impl NodeAllocations {
    /// Accounts for a change that the API shows, such as a pod that an earlier agent started. A pod's resources
    /// change later only through [`Self::resize`].
    pub(super) fn observe(&mut self, pod: &Pod, exists: bool) {
        let uid = &pod.metadata.uid;
        if !exists || pod.is_finished() {
            self.release(uid);
        } else if pod.status.start_time.is_some() {
            if !self.usage.contains_key(uid) {
                self.allocate(uid, Usage::of(&pod.spec));
            }
            if let Ok(ip) = pod.status.pod_ip.parse() {
                self.addresses.insert(uid.clone(), ip);
            }
        }
    }

    /// Keeps an address that the runtime uses from being given to a pod.
    pub(super) fn reserve(&mut self, ip: IpAddr) {
        self.addresses.insert(ip.to_string(), ip);
    }

    fn allocate(&mut self, uid: &str, usage: Usage) {
        self.total += &usage;
        if let Some(before) = self.usage.insert(uid.to_owned(), usage) {
            self.total -= &before;
        }
    }

    /// Frees everything that the pod was given.
    pub(super) fn release(&mut self, uid: &str) {
        self.addresses.remove(uid);
        if let Some(usage) = self.usage.remove(uid) {
            self.total -= &usage;
        }
    }

    /// Runs the kubelet's admission checks and allocates the pod's resources. The error is the reason and the message
    /// of a rejection.
    pub(super) fn admit(&mut self, pod: &Pod, node: &Node) -> Result<(), (String, String)> {
        let node_os = node.metadata.labels.get(OS_LABEL);
        let requested_os = [
            ("PodOSSelectorNodeLabelDoesNotMatch", pod.metadata.labels.get(OS_LABEL)),
            ("PodOSNotSupported", pod.spec.os.as_ref().map(|os| &os.name)),
        ];
        if let Some((reason, _)) =
            requested_os.iter().find(|(_, os)| os.zip(node_os).is_some_and(|(os, actual)| os != actual))
        {
            return Err(((*reason).to_owned(), "the node has another operating system".to_owned()));
        }
        let requested = Usage::of(&pod.spec);
        let allocatable = ResourceAmounts::from(&node.status.allocatable);
        if let Some(shortage) = first_shortage(&self.total, pod, &requested, &allocatable) {
            return Err((format!("OutOf{}", shortage.resource), describe(shortage)));
        }
        let (reason, detail) = if !matches_node(&pod.spec, node) {
            ("NodeAffinity", "the node does not match the pod's node selector or affinity")
        } else if self.total.ports.conflicts_with(&requested.ports) {
            ("NodePorts", "a host port that the pod asks for is taken")
        } else if untolerated_taint(&pod.spec.tolerations, &node.spec.taints, &[Effect::NoExecute]).is_some() {
            ("TaintToleration", "the pod does not tolerate a NoExecute taint of the node")
        } else {
            self.allocate(&pod.metadata.uid, requested);
            return Ok(());
        };
        Err((reason.to_owned(), format!("Predicate {reason} failed: {detail}")))
    }

    /// Gives a pod the resources that its spec now has. The error is the reason and the message of its
    /// `PodResizePending` condition.
    pub(super) fn resize(&mut self, pod: &Pod, node: &Node) -> Result<(), (&'static str, String)> {
        let requested = Usage::of(&pod.spec);
        let allocatable = ResourceAmounts::from(&node.status.allocatable);
        if let Some(shortage) = first_shortage(&Usage::default(), pod, &requested, &allocatable) {
            let InsufficientResource { resource, requested, allocatable, .. } = shortage;
            let amounts = format!("requested: {requested}, capacity: {allocatable}");
            return Err((INFEASIBLE, format!("Node didn't have enough capacity: {resource}, {amounts}")));
        }
        let mut others = self.total.clone();
        if let Some(own) = self.usage.get(&pod.metadata.uid) {
            others -= own;
        }
        if let Some(shortage) = first_shortage(&others, pod, &requested, &allocatable) {
            self.deferred.insert(pod.key());
            return Err(("Deferred", describe(shortage)));
        }
        self.allocate(&pod.metadata.uid, requested);
        Ok(())
    }

    /// Returns the pods whose resize was deferred, and forgets them until that happens again.
    pub(super) fn take_deferred(&mut self) -> BTreeSet<ObjectKey> {
        std::mem::take(&mut self.deferred)
    }

    /// Assigns addresses round-robin, so that each is reused as late as possible. The first address of the subnet is
    /// left for a gateway.
    pub(super) fn assign_address(&mut self, uid: &str, subnets: PodSubnets) -> Option<IpAddr> {
        self.addresses.remove(uid);
        let taken: HashSet<&IpAddr> = self.addresses.values().collect();
        let hosts = 2..=subnets.last_offset();
        let next = if hosts.contains(&self.next_offset) { self.next_offset } else { *hosts.start() };
        let offsets = (next..=*hosts.end()).chain(*hosts.start()..next);
        let mut candidates = offsets.filter_map(|offset| Some((offset, address_at(subnets.primary, offset)?)));
        let (offset, free) = candidates.find(|(_, ip)| !taken.contains(ip))?;
        self.next_offset = offset.saturating_add(1);
        self.addresses.insert(uid.to_owned(), free);
        Some(free)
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
        let requesting = |cpu, port| {
            let container = json!({"resources": {"requests": {"cpu": cpu}}, "ports": [{"hostPort": port}]});
            json!({"containers": [container]})
        };
        let status = json!({"startTime": "2026-01-01T00:00:00Z"});
        let adopted = parse(json!({"metadata": {"uid": "old"}, "spec": requesting("1", 80), "status": status}));
        for (spec, reason) in [
            (requesting("1", 81), None),
            (requesting("1001m", 81), Some("OutOfcpu")),
            (requesting("1", 80), Some("NodePorts")),
            (json!({"nodeSelector": {"disk": "ssd"}}), Some("NodeAffinity")),
            (json!({"os": {"name": "windows"}}), Some("PodOSNotSupported")),
            (json!({"os": {"name": "linux"}}), None),
        ] {
            let mut allocations = NodeAllocations::default();
            allocations.observe(&adopted, true);
            let rejection = allocations.admit(&parse(json!({"spec": spec})), &node).err();
            assert_eq!(rejection.map(|(reason, _)| reason).as_deref(), reason);
        }
    }

    #[test]
    fn addresses_are_assigned_round_robin_and_run_out() {
        let mut allocations = NodeAllocations::default();
        let spec = json!({"podCIDR": "10.0.0.0/24", "podCIDRs": ["10.0.0.0/24", "fd00::/125"]});
        let subnet = PodSubnets::of(&parse(json!({"spec": spec}))).unwrap();
        allocations.addresses.insert("adopted".to_owned(), [10, 0, 0, 3].into());
        allocations.assign_address("brief", subnet);
        allocations.release("brief");
        let all: Vec<_> = (0..).map_while(|n| allocations.assign_address(&n.to_string(), subnet)).collect();
        assert_eq!(all, [4, 5, 6, 7, 2].map(|host| IpAddr::from([10, 0, 0, host])));
        assert_eq!(subnet.secondary_address(all[0]), "fd00::4".parse().ok());
    }
}
