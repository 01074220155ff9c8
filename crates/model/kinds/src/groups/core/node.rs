//! The kind Node.

use std::collections::{BTreeSet, HashSet};

use coracle_api::{Gate, Version};
use coracle_json::Value;

use super::pod::spec::TAINT_EFFECTS;
use super::resources::{self, round};
use crate::ValueExt;
use crate::column::{AGE, NAME, PrinterColumn, field, field_or, joined, or, text};
use crate::row::{Row, STATUS};
use crate::validation::addresses::StrictAddresses;
use crate::validation::syntax::{cidr, consists_of, label_value, parse_cidr, qualified_name};
use crate::validation::{Cursor, warnings};

pub(super) const ROW: Row = Row {
    name: "Node",
    plural: "nodes",
    short_names: &["no"],
    subresources: &[crate::Subresource::Proxy, STATUS],
    defaults: &[("Node", set_defaults)],
    creates_status: true,
    prepare: |node, write| {
        node.drop_fields(&["spec.configSource", "status.config"]);
        // A write to the status keeps this field whatever the gate says.
        if write.old.is_none() && !write.profile.has(Gate::SupplementalGroupsPolicy) {
            node.remove_field("status.features");
        }
    },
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
    columns: &columns(field_or("Kernel-Version", "Its kernel.", "status.nodeInfo.kernelVersion", "<unknown>")),
    adjust: |row, profile| {
        if profile.is_at_least(Version::V1_36) {
            row.columns =
                const { &columns(text("Kernel-Version", "Its kernel and architecture.", kernel_and_architecture)) };
        }
    },
    ..Row::CLUSTER
};

const fn columns(kernel: PrinterColumn) -> [PrinterColumn; 10] {
    [
        NAME,
        text("Status", "Whether it is ready, and takes new pods.", status_column),
        text("Roles", "The roles in its labels.", roles_column),
        AGE,
        field("Version", "Its agent's version.", "status.nodeInfo.kubeletVersion"),
        text("Internal-IP", "Its address within the cluster.", |node| address_column(node, "InternalIP")).wide(),
        text("External-IP", "Its address from outside.", |node| address_column(node, "ExternalIP")).wide(),
        field_or("OS-Image", "Its operating system.", "status.nodeInfo.osImage", "<unknown>").wide(),
        kernel.wide(),
        field_or("Container-Runtime", "Its runtime.", "status.nodeInfo.containerRuntimeVersion", "<unknown>").wide(),
    ]
}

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
    let strict = StrictAddresses::new(node);
    for range in ranges.items() {
        range.check_syntax(cidr);
        strict.check_cidr(range.text(), range);
    }
    ranges.one_of_each_family(&ranges.items().map(|range| Some(parse_cidr(range.text())?.addr())).collect::<Vec<_>>());
    node.if_set("status.nodeInfo.swap.capacity", |swap| {
        swap.reported_at(node.pseudo_field("metadata.nodeSwapStatus.capacity")).positive()
    });
}

/// Applies the rules that creates and updates have in common.
fn validate_common(node: Cursor) {
    validate_taints(node.field_as("spec.taints", "metadata.taints"));
    validate_annotations(node.field("metadata.annotations"));
    node.if_set("status.declaredFeatures", validate_declared_features);
    for list in ["status.capacity", "status.allocatable"].map(|list| node.field(list)) {
        list.entries()
            .for_each(|(name, amount)| resources::validate_amount(name, amount.reported_at(list.pseudo_field(name))));
    }
}

fn validate_declared_features(features: Cursor) {
    let is_segment = |part: &str| consists_of(part, "") && part.starts_with(char::is_alphabetic);
    for feature in features.items() {
        let name = feature.text();
        let is_well_formed =
            name.len() <= 253 && name.starts_with(char::is_uppercase) && name.split('/').all(is_segment);
        feature.invalid_if(!is_well_formed, "must be a feature name, such as MyFeature or MyFeature/myPart");
    }
    for (earlier, later) in features.items().zip(features.items().skip(1)) {
        if earlier.text() == later.text() {
            later.duplicate();
        }
        later.invalid_if(earlier.text() > later.text(), "list must be sorted alphabetically");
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

fn kernel_and_architecture(node: &Value) -> String {
    let kernel = or(node.text("status.nodeInfo.kernelVersion"), "<unknown>");
    match node.text("status.nodeInfo.architecture") {
        "" => kernel,
        architecture => format!("{kernel} ({architecture})"),
    }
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
