//! Node.

use std::collections::BTreeSet;

use serde_json::Value;

use super::resources::round;
use crate::toolkit::column::{AGE, NAME, field, field_or, joined, text};
use crate::toolkit::{Json, Row, STATUS};

pub(super) const ROW: Row = Row {
    name: "Node",
    plural: "nodes",
    short_names: &["no"],
    subresources: &[STATUS],
    defaults: &[("Node", default)],
    creates_status: true,
    prepare: |node, _| node.drop_fields(&["spec.configSource"]),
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
