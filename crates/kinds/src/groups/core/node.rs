//! Node.

use std::collections::{BTreeSet, HashSet};

use coracle_json::Value;

use super::pod::spec::TAINT_EFFECTS;
use super::resources::{self, round};
use crate::toolkit::column::{AGE, NAME, field, field_or, joined, text};
use crate::toolkit::syntax::{cidr, is_dual_stack, label_value, parse_cidr, qualified_name};
use crate::toolkit::{At, Json, Row, STATUS};

pub(super) const ROW: Row = Row {
    name: "Node",
    plural: "nodes",
    short_names: &["no"],
    subresources: &[STATUS],
    defaults: &[("Node", default)],
    creates_status: true,
    prepare: |node, _| node.drop_fields(&["spec.configSource", "status.config"]),
    validate: |node, write| {
        whole(node);
        write.old.into_iter().for_each(|old| update(node, old));
    },
    validate_part: |node, old, _| update(node, old),
    fields: &[("spec.unschedulable", |node| node.flag("spec.unschedulable").to_string())],
    columns: &[
        NAME,
        text("Status", "Whether it is ready, and takes new pods.", status),
        text("Roles", "The roles in its labels.", roles),
        AGE,
        field("Version", "Its agent's version.", "status.nodeInfo.kubeletVersion"),
        text("Internal-IP", "Its address within the cluster.", |node| address(node, "InternalIP")).wide(),
        text("External-IP", "Its address from outside.", |node| address(node, "ExternalIP")).wide(),
        field_or("OS-Image", "Its operating system.", "status.nodeInfo.osImage", "<unknown>").wide(),
        field_or("Kernel-Version", "Its kernel.", "status.nodeInfo.kernelVersion", "<unknown>").wide(),
        field_or("Container-Runtime", "Its runtime.", "status.nodeInfo.containerRuntimeVersion", "<unknown>").wide(),
    ],
    ..Row::CLUSTER
};

fn default(node: &mut Value) {
    node.fill("status.allocatable", node.at("status.capacity").clone());
    round(node, &["status.capacity", "status.allocatable"]);
    // An older client knows only the singular field, so that one wins.
    match (node.at("spec.podCIDR").clone(), node.at("spec.podCIDRs")[0].clone()) {
        (Value::Null, first) => node.put("spec.podCIDR", first),
        (single, first) if single != first => node.put("spec.podCIDRs", vec![single]),
        _ => {}
    }
}

fn whole(node: At) {
    taints(node);
    amounts(node);
    let ranges = node.field("spec.podCIDRs");
    ranges.items().for_each(|range| range.syntax(cidr));
    if ranges.len() > 1 {
        let addresses = ranges.items().map(|range| parse_cidr(range.text()).map(|range| range.addr()));
        ranges.invalid_if(!is_dual_stack(addresses), "may specify no more than one CIDR for each IP family");
    }
    node.when("status.nodeInfo.swap.capacity", |swap| {
        swap.reported_at(node.field("status.nodeSwapStatus.capacity")).positive()
    });
}

fn amounts(node: At) {
    for list in ["status.capacity", "status.allocatable"].map(|list| node.field(list)) {
        list.entries().for_each(|(name, amount)| resources::amount(name, amount.reported_at(list.field(name))));
    }
}

fn taints(node: At) {
    let mut seen = HashSet::new();
    for taint in node.field_as("spec.taints", "metadata.taints").items() {
        taint.field("key").syntax(qualified_name);
        if let Some(fault) = label_value(taint.value.text("value")).first() {
            taint.field("value").invalid(fault);
        }
        taint.field("effect").needs_one_of(TAINT_EFFECTS);
        taint.unique_by((taint.value.text("key"), taint.value.text("effect")), &mut seen);
    }
}

fn update(node: At, old: &Value) {
    taints(node);
    amounts(node);
    let mut seen = HashSet::new();
    node.each("status.addresses").for_each(|address| address.unique_by(address.value, &mut seen));
    let (ranges, before) = (node.field("spec.podCIDRs"), old.list("spec.podCIDRs"));
    let changed = match before.len() {
        0 => 0,
        length if length != ranges.len() => 1,
        _ => ranges.items().zip(before).filter(|(range, before)| range.value != *before).count(),
    };
    (0..changed).for_each(|_| ranges.forbidden("node updates may not change podCIDR except from \"\" to valid"));
    let moved = old.has("spec.providerID") && node.value.differs("spec.providerID", old);
    node.field("spec.providerID")
        .forbidden_if(moved, "node updates may not change providerID except from \"\" to valid");
    node.field("spec.externalID").forbidden_if(node.value.differs("spec.externalID", old), "may not be updated");
}

fn status(node: &Value) -> String {
    let ready = node.list("status.conditions").iter().rfind(|condition| condition.text("type") == "Ready");
    let health = ready.map_or("Unknown", |ready| if ready.text("status") == "True" { "Ready" } else { "NotReady" });
    format!("{health}{}", if node.flag("spec.unschedulable") { ",SchedulingDisabled" } else { "" })
}

fn roles(node: &Value) -> String {
    let roles = node.map("metadata.labels").filter_map(|(key, value)| match key {
        "kubernetes.io/role" => value.as_str(),
        _ => key.strip_prefix("node-role.kubernetes.io/"),
    });
    joined(roles.filter(|role| !role.is_empty()).collect::<BTreeSet<_>>().into_iter(), "<none>")
}

fn address(node: &Value, r#type: &str) -> String {
    let found = node.list("status.addresses").iter().find(|address| address.text("type") == r#type);
    found.map_or("<none>", |address| address.text("address")).to_owned()
}
