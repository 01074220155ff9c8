//! The names, zones and addresses of simulated nodes, and how to recognise a Node that is ready.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use coracle_agent::Machine;
use coracle_api::{Quantity, names};
use coracle_objects::node::{Effect, NOT_READY_TAINT, UNREACHABLE_TAINT, ZONE_LABEL};
use coracle_objects::{Node, ObjectMeta};
use coracle_proto::v1::AddNodeRequest;
use ipnet::IpNet;

/// The address of machine number N is this one plus N.
const BASE_ADDRESS: Ipv4Addr = Ipv4Addr::new(172, 20, 0, 0);
const BASE_IPV6_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfd00, 0x172, 0x20, 0, 0, 0, 0, 0);
const ZONES: [&str; 3] = ["zone-a", "zone-b", "zone-c"];

/// Returns the address of the machine with this number, in the IP family of a range of pod addresses.
pub(crate) fn address(number: u32, pod_range: IpNet) -> IpAddr {
    match pod_range {
        IpNet::V4(_) => Ipv4Addr::from_bits(BASE_ADDRESS.to_bits().wrapping_add(number)).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(BASE_IPV6_ADDRESS.to_bits() + u128::from(number)).into(),
    }
}

/// Returns the number of a Node's machine, from its address. Returns `None` if a runtime of real containers has given
/// the node another address.
pub(crate) fn machine_number(node: &Node) -> Option<u32> {
    let offset = match node.status.addresses.iter().find_map(|entry| entry.address.parse::<IpAddr>().ok())? {
        IpAddr::V4(ip) => u128::from(ip.to_bits().checked_sub(BASE_ADDRESS.to_bits())?),
        IpAddr::V6(ip) => ip.to_bits().checked_sub(BASE_IPV6_ADDRESS.to_bits())?,
    };
    u16::try_from(offset).ok().map(u32::from)
}

/// Returns whether the Node belongs to a simulated machine, by the marks that the agent and the node controller leave.
pub(crate) fn is_simulated(node: &Node) -> bool {
    let ObjectMeta { labels, annotations, .. } = &node.metadata;
    annotations.get("coracle.dev/machine-inventory").is_some_and(|inventory| inventory == "simulated")
        || annotations.contains_key("coracle.dev/registered-by")
            && labels.get("node.kubernetes.io/instance-type").is_some_and(|r#type| r#type == "simulated")
}

/// Describes one of the machines of `--nodes`: node01, node02 and so on, in each zone in turn.
pub(crate) fn numbered_machine(number: u16) -> AddNodeRequest {
    let zone = ZONES[usize::from(number.saturating_sub(1)) % ZONES.len()].to_owned();
    AddNodeRequest { name: format!("node{number:02}"), zone, ..Default::default() }
}

/// Validates a request. Returns the machine that it describes, and the resources that replace the default ones.
pub(crate) fn machine_from_request(request: AddNodeRequest) -> Result<(Machine, Vec<(String, Quantity)>), String> {
    fn parse_field<T>(noun: &str, text: &str, parse: fn(&str) -> Result<T, String>) -> Result<T, String> {
        parse(text).map_err(|problem| format!("the {noun} {text:?}: {problem}"))
    }
    let AddNodeRequest { name, zone, labels, taints, capacity } = request;
    if let Some(problem) = names::dns_subdomain(&name).into_iter().chain(names::label_value(&name)).next() {
        return Err(format!("{name:?} cannot name a node: {problem}"));
    }
    let zone = Some(zone).filter(|zone| !zone.is_empty()).or_else(|| labels.get(ZONE_LABEL).cloned());
    let mut machine = Machine::simulated(&name, BASE_ADDRESS.into());
    machine.region = Some("region-1".to_owned());
    machine.zone = zone;
    let labels =
        labels.iter().map(|(key, value)| parse_field("label", &format!("{key}={value}"), coracle_agent::parse_label));
    machine.labels = labels.collect::<Result<_, _>>()?;
    machine.taints =
        taints.iter().map(|taint| parse_field("taint", taint, coracle_agent::parse_taint)).collect::<Result<_, _>>()?;
    let amounts = capacity
        .iter()
        .map(|(key, value)| parse_field("capacity", &format!("{key}={value}"), coracle_agent::parse_capacity));
    Ok((machine, amounts.collect::<Result<_, _>>()?))
}

/// Returns whether the node is ready, has a subnet, and has lost the taints of a new node. A cordon or a taint that a
/// user has set does not count.
pub(crate) fn can_run_pods(node: &Node) -> bool {
    let mut no_schedule_taints = node.spec.taints.iter().filter(|taint| taint.effect == Effect::NoSchedule);
    node.is_ready()
        && !node.spec.pod_cidr.is_empty()
        && !no_schedule_taints.any(|taint| [NOT_READY_TAINT, UNREACHABLE_TAINT].contains(&taint.key.as_str()))
}

/// Returns whether the node has an address in its own pod subnet. A runtime of real containers gives it one once it is
/// ready for pods.
pub(crate) fn is_on_pod_network(node: &Node) -> bool {
    let mut addresses = node.status.addresses.iter().filter_map(|entry| entry.address.parse::<Ipv4Addr>().ok());
    node.spec.pod_cidr.parse::<ipnet::Ipv4Net>().is_ok_and(|subnet| addresses.any(|ip| subnet.contains(&ip)))
}
