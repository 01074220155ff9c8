//! What simulated nodes look like.

use std::net::{IpAddr, Ipv4Addr};

use coracle_agent::Machine;
use coracle_api::{Quantity, names};
use coracle_objects::node::{Effect, NOT_READY_TAINT, UNREACHABLE_TAINT, ZONE_LABEL};
use coracle_objects::{Node, ObjectMeta};
use coracle_proto::v1::AddNodeRequest;

/// Nodes are numbered from this address.
const NETWORK: Ipv4Addr = Ipv4Addr::new(172, 20, 0, 0);
const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];

pub(super) fn address(number: u32) -> IpAddr {
    Ipv4Addr::from_bits(NETWORK.to_bits().wrapping_add(number)).into()
}

/// The inverse of [`address`]. `None` under the Docker runtime, which gives nodes other addresses.
pub(super) fn number_of(node: &Node) -> Option<u32> {
    let ip: Ipv4Addr = node.status.addresses.iter().find_map(|it| it.address.parse().ok())?;
    ip.to_bits().checked_sub(NETWORK.to_bits()).filter(|number| *number <= u16::MAX.into())
}

/// Whether the agent of a simulated machine has run it.
pub(super) fn is_simulated(node: &Node) -> bool {
    let ObjectMeta { labels, annotations, .. } = &node.metadata;
    annotations.get("coracle.dev/machine-inventory").is_some_and(|inventory| inventory == "simulated")
        || annotations.contains_key("coracle.dev/registered-by")
            && labels.get("node.kubernetes.io/instance-type").is_some_and(|r#type| r#type == "simulated")
}

/// node01, node02 and so on, in each zone in turn.
pub(super) fn numbered(number: u16) -> AddNodeRequest {
    let zone = ZONES[usize::from(number.saturating_sub(1)) % ZONES.len()].to_owned();
    AddNodeRequest { name: format!("node{number:02}"), zone, ..Default::default() }
}

/// The machine that a request describes, and the amounts that it has in place of the usual ones.
pub(super) fn described(request: AddNodeRequest) -> Result<(Machine, Vec<(String, Quantity)>), String> {
    fn read<T>(noun: &str, text: &str, parse: fn(&str) -> Result<T, String>) -> Result<T, String> {
        parse(text).map_err(|why| format!("the {noun} {text:?}: {why}"))
    }
    let AddNodeRequest { name, zone, labels, taints, capacity } = request;
    if let Some(why) = names::dns_subdomain(&name).into_iter().chain(names::label_value(&name)).next() {
        return Err(format!("{name:?} cannot name a node: {why}"));
    }
    let zone = Some(zone).filter(|zone| !zone.is_empty()).or_else(|| labels.get(ZONE_LABEL).cloned());
    let mut machine = Machine::simulated(&name, NETWORK.into());
    machine.region = Some("region-1".to_owned());
    machine.zone = zone;
    let labels = labels.iter().map(|(key, value)| read("label", &format!("{key}={value}"), coracle_agent::parse_label));
    machine.labels = labels.collect::<Result<_, _>>()?;
    machine.taints = taints.iter().map(|it| read("taint", it, coracle_agent::parse_taint)).collect::<Result<_, _>>()?;
    let amounts =
        capacity.iter().map(|(key, value)| read("capacity", &format!("{key}={value}"), coracle_agent::parse_capacity));
    Ok((machine, amounts.collect::<Result<_, _>>()?))
}

/// A cordon or a taint that a user put on the node does not count against it.
pub(super) fn takes_pods(node: &Node) -> bool {
    let mut barring = node.spec.taints.iter().filter(|taint| taint.effect == Effect::NoSchedule);
    node.is_ready()
        && !node.spec.pod_cidr.is_empty()
        && !barring.any(|taint| [NOT_READY_TAINT, UNREACHABLE_TAINT].contains(&taint.key.as_str()))
}

/// The Docker runtime gives a node its address in its own subnet once it is ready for pods.
pub(super) fn is_on_pod_network(node: &Node) -> bool {
    let mut addresses = node.status.addresses.iter().filter_map(|it| it.address.parse::<Ipv4Addr>().ok());
    node.spec.pod_cidr.parse::<ipnet::Ipv4Net>().is_ok_and(|subnet| addresses.any(|ip| subnet.contains(&ip)))
}
