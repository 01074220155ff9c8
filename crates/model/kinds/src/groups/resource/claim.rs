//! The kinds ResourceClaim and ResourceClaimTemplate.

use std::collections::HashSet;

use coracle_json::Value;
use ipnet::IpNet;

use super::device;
use crate::column::{AGE, NAME, joined, text};
use crate::groups::core::pod::affinity::validate_node_selector;
use crate::groups::core::volume::validate_driver_name;
use crate::row::{Row, SPEC_AND_METADATA, STATUS};
use crate::validation::labels::validate_conditions;
use crate::validation::syntax::{dns_label, dns_subdomain, label_value, qualified_name};
use crate::validation::{Cursor, metadata};
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "ResourceClaim",
    plural: "resourceclaims",
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(&[&["spec"]]),
    returns_deleted: true,
    defaults: &[("ExactDeviceRequest", default_request), ("DeviceSubRequest", default_request)],
    prepare,
    validate: |claim, write| validate_spec(claim, "spec.devices", write),
    validates_twice: true,
    validate_subresource: validate_status,
    columns: &[NAME, text("State", "Whether it is allocated and in use.", state_column), AGE],
    ..Row::NAMESPACED
};

pub(super) const TEMPLATE: Row = Row {
    name: "ResourceClaimTemplate",
    plural: "resourceclaimtemplates",
    returns_deleted: true,
    validates_twice: true,
    validate: |template, write| {
        metadata::validate_claim_template(template.field("spec.metadata"));
        validate_spec(template, "spec.spec.devices", write);
    },
    ..Row::NAMESPACED
};

fn default_request(request: &mut Value) {
    request.set_default("allocationMode", "ExactCount");
    if request.text("allocationMode") == "ExactCount" {
        request.set_default("count", 1);
    }
}

fn is_allocated(device: &Value, claim: &Value) -> bool {
    let same = |result: &Value| ["driver", "pool", "device"].iter().all(|part| !result.differs(part, device));
    claim.list("status.allocation.devices.results").iter().any(same)
}

/// Drops the status of each device that this write deallocates, so that the scheduler need not know about that status.
fn prepare(claim: &mut Value, write: Write) {
    let Some(old) = write.old.filter(|_| claim.has("status.devices")) else { return };
    let is_released = |device: &Value| is_allocated(device, old) && !is_allocated(device, claim);
    let kept: Vec<Value> = claim.list("status.devices").iter().filter(|device| !is_released(device)).cloned().collect();
    claim.put("status.devices", kept);
}

fn validate_spec<'a>(object: Cursor<'a>, path: &'a str, write: Write) {
    if let Some(old) = write.old {
        object.check_immutable(old, &["spec"]);
    }
    let devices = object.field(path);
    validate_named_list(devices.field("requests"), 32, validate_request);
    let known = request_names(devices.value);
    devices.field("constraints").max_items(32);
    for constraint in devices.items_at("constraints") {
        validate_references(constraint.field("requests"), &known);
        let attribute = constraint.field_if_set("matchAttribute").or(constraint.field_if_set("distinctAttribute"));
        let attribute = attribute.unwrap_or(constraint.field("matchAttribute"));
        attribute.missing_if(!attribute.is_set(), "");
        if attribute.is_set() {
            device::validate_property_name(attribute.text(), attribute);
            attribute.invalid_if(!attribute.is_empty() && !attribute.text().contains('/'), "must include a domain");
        }
    }
    devices.field("config").max_items(32);
    for configuration in devices.items_at("config") {
        validate_references(configuration.field("requests"), &known);
        device::validate_configuration(configuration);
    }
}

/// Validates a list whose items have unique names, and runs `check` on each item.
pub(super) fn validate_named_list(list: Cursor, max: usize, check: fn(Cursor)) {
    list.max_items(max);
    let mut names = HashSet::new();
    for item in list.items() {
        item.field("name").check_syntax(dns_label);
        check(item);
        item.field("name").unique(&mut names);
    }
}

fn validate_request(request: Cursor) {
    request.if_set("exactly", validate_device_request);
    request.if_set("firstAvailable", |choices| validate_named_list(choices, 8, validate_device_request));
    let given = request.count(&["exactly", "firstAvailable"]);
    request.missing_if(given == 0, "one of `exactly` and `firstAvailable` is required");
    request.invalid_if(given == 2, "only one of `exactly` and `firstAvailable` may be given");
}

fn validate_device_request(request: Cursor) {
    request.field("deviceClassName").require_syntax(dns_subdomain);
    device::validate_selectors(request.field("selectors"));
    let mode = request.field("allocationMode");
    let count = request.field("count");
    match mode.text() {
        "All" => count.invalid_if(count.is_set(), "must not be specified when allocationMode is 'All'"),
        "ExactCount" => count.positive(),
        _ => mode.unsupported(&["All", "ExactCount"]),
    }
    for toleration in request.items_at("tolerations") {
        let operator = toleration.field("operator");
        let value = toleration.field("value");
        toleration.field("key").check_syntax_if_set(qualified_name);
        match operator.text() {
            "Exists" => value.invalid_if(value.is_set(), "must be empty for operator `Exists`"),
            "Equal" => value.check_syntax(label_value),
            _ => operator.unsupported(&["Equal", "Exists"]),
        }
        toleration.field("effect").one_of_if_set(&["NoExecute", "NoSchedule"]);
    }
}

/// Returns the names by which requests can be referenced: `request` and `request/subrequest`.
fn request_names(devices: &Value) -> HashSet<String> {
    let mut names = HashSet::new();
    for request in devices.list("requests") {
        let name = request.text("name");
        names.extend(request.list("firstAvailable").iter().map(|choice| format!("{name}/{}", choice.text("name"))));
        names.insert(name.to_owned());
    }
    names
}

fn validate_references(list: Cursor, known: &HashSet<String>) {
    list.max_items(32);
    let mut seen = HashSet::new();
    for name in list.items() {
        validate_reference(name, known);
        name.unique(&mut seen);
    }
}

fn validate_reference(name: Cursor, known: &HashSet<String>) {
    if name.text().matches('/').count() < 2 {
        name.check_syntax(|name| name.split('/').flat_map(dns_label).collect());
    }
    name.invalid_if(!known.contains(name.text()), "must be the name of a request, or request/subrequest");
}

fn validate_status(claim: Cursor, old: &Value, _: &str) {
    let consumers = claim.field("status.reservedFor");
    let allocation = claim.field("status.allocation");
    consumers.max_items(256);
    let mut uids = HashSet::new();
    for consumer in consumers.items() {
        consumer.require_fields(&["resource", "name", "uid"]);
        consumer.field("uid").unique(&mut uids);
    }
    consumers.forbidden_if(consumers.is_set() && !allocation.is_set(), "may not be given without an allocation");
    let grows = consumers.items().any(|consumer| !old.list("status.reservedFor").contains(consumer.value));
    let late = allocation.is_set() && grows && claim.has("metadata.deletionTimestamp");
    consumers.forbidden_if(late, "may not grow while the claim is being deleted");
    let results = allocation.field("devices.results");
    let mut devices = HashSet::new();
    for reported in claim.items_at("status.devices") {
        let identity = ["driver", "pool", "device"].map(|part| reported.value.text(part));
        reported.field_as("device", "deviceID").unique_by(identity, &mut devices);
        reported.invalid_if(!is_allocated(reported.value, claim.value), "must be an allocated device in the claim");
        validate_device_id(reported);
        validate_conditions(reported.field("conditions"));
        reported.field("conditions").max_items(8);
        reported.if_set("networkData", validate_network_data);
    }
    if allocation.is_set() && old.has("status.allocation") {
        return claim.check_immutable(old, &["status.allocation"]);
    }
    allocation.if_set("nodeSelector", validate_node_selector);
    results.max_items(32);
    let known = request_names(claim.value.at("spec.devices"));
    for result in results.items() {
        validate_reference(result.field("request"), &known);
        validate_device_id(result);
    }
    for configuration in allocation.items_at("devices.config") {
        configuration.field("source").require_one_of(&["FromClaim", "FromClass"]);
        validate_references(configuration.field("requests"), &known);
        device::validate_configuration(configuration);
    }
}

fn validate_network_data(data: Cursor) {
    data.field("interfaceName").max_bytes(256);
    data.field("hardwareAddress").max_bytes(128);
    data.field("ips").max_items(16);
    let mut seen = HashSet::new();
    for address in data.items_at("ips") {
        let is_canonical = address.text().parse::<IpNet>().is_ok_and(|parsed| parsed.to_string() == address.text());
        address.invalid_if(!is_canonical, "must be an address with a prefix length, in its canonical form");
        address.unique(&mut seen);
    }
}

fn validate_device_id(device: Cursor) {
    validate_driver_name(device.field("driver"));
    device::validate_pool_name(device.field("pool"));
    device.field("device").check_syntax(dns_label);
}

fn state_column(claim: &Value) -> String {
    let states = [
        ("deleted", "metadata.deletionTimestamp"),
        ("allocated", "status.allocation"),
        ("reserved", "status.reservedFor"),
    ];
    joined(states.into_iter().filter(|(_, path)| claim.has(path)).map(|(state, _)| state), "pending")
}
