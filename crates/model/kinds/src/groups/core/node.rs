//! The kind Node.

use std::collections::{BTreeSet, HashSet};

use coracle_json::Value;

use super::pod::spec::TAINT_EFFECTS;
use super::resources::{self, round};
use crate::ValueExt;
use crate::column::{AGE, NAME, field, field_or, joined, text};
use crate::row::{Row, STATUS};
use crate::validation::syntax::{cidr, label_value, parse_cidr, qualified_name};
use crate::validation::{Cursor, warnings};

pub(super) const ROW: Row = Row {
    name: "Node",
    plural: "nodes",
    short_names: &["no"],
    subresources: &[crate::Subresource::Proxy, STATUS],
    defaults: &[("Node", set_defaults)],
    creates_status: true,
    prepare: |node, _| node.drop_fields(&["spec.configSource", "status.config"]),
    validate: |node, write| {
        validate_node(node);
        write.old.into_iter().for_each(|old| validate_update(node, old));
    },
    validate_subresource: |node, old, _| validate_update(node, old),
    warn: |node, _| {
        node.if_set("spec.externalID", |id| id.warn("deprecated, and read by nothing"));
        node.items_at("spec.podCIDRs").for_each(warnings::cidr);
    },
    selects_by_namespace: false,
    fields: &[("spec.unschedulable", |node| node.flag("spec.unschedulable").to_string())],
    columns: &[
        NAME,
        text("Status", "Whether it is ready, and takes new pods.", status_column),
        text("Roles", "The roles in its labels.", roles_column),
        AGE,
        field("Version", "Its agent's version.", "status.nodeInfo.kubeletVersion"),
        text("Internal-IP", "Its address within the cluster.", |node| address_column(node, "InternalIP")).wide(),
        text("External-IP", "Its address from outside.", |node| address_column(node, "ExternalIP")).wide(),
        field_or("OS-Image", "Its operating system.", "status.nodeInfo.osImage", "<unknown>").wide(),
        field_or("Kernel-Version", "Its kernel.", "status.nodeInfo.kernelVersion", "<unknown>").wide(),
        field_or("Container-Runtime", "Its runtime.", "status.nodeInfo.containerRuntimeVersion", "<unknown>").wide(),
    ],
    ..Row::CLUSTER
};

fn set_defaults(node: &mut Value) {
    node.set_default("status.allocatable", node.at("status.capacity").clone());
    round(node, &["status.capacity", "status.allocatable"]);
    // If the two fields disagree, the singular one wins, because old clients know only that one.
    match (node.at("spec.podCIDR").clone(), node.at("spec.podCIDRs")[0].clone()) {
        (Value::Null, first) => node.put("spec.podCIDR", first),
        (single, first) if single != first => node.put("spec.podCIDRs", vec![single]),
        _ => {}
    }
}

fn validate_node(node: Cursor) {
    validate_common(node);
    let ranges = node.field("spec.podCIDRs");
    ranges.items().for_each(|range| range.check_syntax(cidr));
    ranges.one_of_each_family(&ranges.items().map(|range| Some(parse_cidr(range.text())?.addr())).collect::<Vec<_>>());
    node.if_set("status.nodeInfo.swap.capacity", |swap| {
        swap.reported_at(node.pseudo_field("metadata.nodeSwapStatus.capacity")).positive()
    });
}

/// Applies the rules that creates and updates have in common.
fn validate_common(node: Cursor) {
    validate_taints(node.field_as("spec.taints", "metadata.taints"));
    validate_annotations(node.field("metadata.annotations"));
    for list in ["status.capacity", "status.allocatable"].map(|list| node.field(list)) {
        list.entries()
            .for_each(|(name, amount)| resources::validate_amount(name, amount.reported_at(list.pseudo_field(name))));
    }
}

/// Validates the alpha scheduler annotations that predate `spec.taints`.
fn validate_annotations(annotations: Cursor) {
    const TAINTS: &str = "scheduler.alpha.kubernetes.io/taints";
    const AVOIDED: &str = "scheduler.alpha.kubernetes.io/preferAvoidPods";
    if let Some(listed) = annotations.key(TAINTS).reported_at(annotations.pseudo_field(TAINTS)).nonempty()
        && !listed.check_json_list("api.core.v1.Taint", validate_taints)
    {
        listed.reported_at(annotations).invalid(&format!("{TAINTS} must be a JSON list of taints"));
    }
    let Some(avoided) = annotations.key(AVOIDED).nonempty() else { return };
    let Some(parsed) = avoided.text().parse::<Value>().ok().filter(|it| it.is_object() || it.is_null()) else {
        return avoided.reported_at(annotations.pseudo_field("AvoidPods")).invalid("must be a JSON object");
    };
    annotations.pseudo_field(AVOIDED).check_value(parsed.at("preferAvoidPods"), |entries| {
        for signature in entries.items().map(|entry| entry.field_as("podSignature", "PodSignature")) {
            signature.missing_if(!signature.has("podController"), "must have a podController");
            let controls = signature.field_as("podController.controller", "PodController.Controller");
            controls.invalid_if(signature.has("podController") && !controls.flag(), "must point to a controller");
        }
    });
}

fn validate_taints(taints: Cursor) {
    let mut seen = HashSet::new();
    for taint in taints.items() {
        taint.field("key").check_syntax(qualified_name);
        if let Some(error) = label_value(taint.value.text("value")).first() {
            taint.field("value").invalid(error);
        }
        taint.field("effect").require_one_of(TAINT_EFFECTS);
        taint.unique_by((taint.value.text("key"), taint.value.text("effect")), &mut seen);
    }
}

fn validate_update(node: Cursor, old: &Value) {
    validate_common(node);
    let mut seen = HashSet::new();
    node.items_at("status.addresses").for_each(|address| address.unique_by(address.value, &mut seen));
    let ranges = node.field("spec.podCIDRs");
    let before = old.list("spec.podCIDRs");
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

fn status_column(node: &Value) -> String {
    let ready = node.list("status.conditions").iter().rfind(|condition| condition.text("type") == "Ready");
    let health = ready.map_or("Unknown", |ready| if ready.text("status") == "True" { "Ready" } else { "NotReady" });
    format!("{health}{}", if node.flag("spec.unschedulable") { ",SchedulingDisabled" } else { "" })
}

fn roles_column(node: &Value) -> String {
    let roles = node.map("metadata.labels").filter_map(|(key, value)| match key {
        "kubernetes.io/role" => value.as_str(),
        _ => key.strip_prefix("node-role.kubernetes.io/"),
    });
    joined(roles.filter(|role| !role.is_empty()).collect::<BTreeSet<_>>().into_iter(), "<none>")
}

fn address_column(node: &Value, r#type: &str) -> String {
    let found = node.list("status.addresses").iter().find(|address| address.text("type") == r#type);
    found.map_or("<none>", |address| address.text("address")).to_owned()
}
