//! The simulated nodes of a one-process cluster.

use std::net::Ipv4Addr;

use coracle_agent::Machine;
use coracle_api::ObjectKey;
use coracle_client::Informer;
use coracle_objects::Node;
use coracle_objects::node::{Effect, NOT_READY_TAINT, UNREACHABLE_TAINT};

/// Nodes are numbered from this address.
const NETWORK: Ipv4Addr = Ipv4Addr::new(172, 20, 0, 0);
const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];

/// node01, node02 and so on, in each zone in turn.
pub(crate) fn machines(count: u16) -> impl Iterator<Item = Machine> {
    (1_u32..).zip(ZONES.iter().cycle()).take(count.into()).map(|(number, zone)| {
        let ip = Ipv4Addr::from_bits(NETWORK.to_bits() + number);
        let mut machine = Machine::simulated(&format!("node{number:02}"), ip.into());
        (machine.region, machine.zone) = (Some("region-1".to_owned()), Some((*zone).to_owned()));
        machine
    })
}

/// Waits until each can take pods. A cordon or a taint that a user left on one before a restart is not waited out.
pub(crate) async fn ready(nodes: &Informer<Node>, count: u16) {
    let takes_pods = |node: &Node| {
        let mut barring = node.spec.taints.iter().filter(|taint| taint.effect == Effect::NoSchedule);
        node.is_ready()
            && !node.spec.pod_cidr.is_empty()
            && !barring.any(|taint| [NOT_READY_TAINT, UNREACHABLE_TAINT].contains(&taint.key.as_str()))
    };
    for machine in machines(count) {
        let key = ObjectKey::cluster(machine.name);
        nodes.wait_for(|nodes| nodes.get(&key).filter(|node| takes_pods(node))).await;
    }
}
