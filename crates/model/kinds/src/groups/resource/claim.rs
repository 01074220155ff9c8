//! ResourceClaim and ResourceClaimTemplate.

use std::collections::HashSet;

use coracle_json::Value;
use ipnet::IpNet;

use super::device;
use crate::Write;
use crate::groups::core::pod::affinity::node_selector;
use crate::groups::core::volume::driver_name;
use crate::toolkit::column::{AGE, NAME, joined, text};
use crate::toolkit::labels::conditions;
use crate::toolkit::syntax::{dns_label, dns_subdomain, label_value, qualified_name};
use crate::toolkit::{At, Row, SPEC_AND_METADATA, STATUS, ValueExt, metadata};

pub(super) const ROW: Row = Row {
    name: "ResourceClaim",
    plural: "resourceclaims",
    subresources: &[STATUS],
    status_keeps: SPEC_AND_METADATA,
    status_unowned: Some(&[&["spec"]]),
    returns_deleted: true,
    defaults: &[("ExactDeviceRequest", default_request), ("DeviceSubRequest", default_request)],
    prepare,
    validate: |claim, write| fixed_spec(claim, "spec.devices", write),
    validates_twice: true,
    validate_part: status,
    columns: &[NAME, text("State", "Whether it is allocated and in use.", state), AGE],
    ..Row::NAMESPACED
};

pub(super) const TEMPLATE: Row = Row {
    name: "ResourceClaimTemplate",
    plural: "resourceclaimtemplates",
    returns_deleted: true,
    validates_twice: true,
    validate: |template, write| {
        metadata::of_claim_template(template.field("spec.metadata"));
        fixed_spec(template, "spec.spec.devices", write);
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

/// A device's status goes with its allocation, so that the scheduler can deallocate without knowing of it.
fn prepare(claim: &mut Value, write: Write) {
    let Some(old) = write.old.filter(|_| claim.has("status.devices")) else { return };
    let is_released = |device: &Value| is_allocated(device, old) && !is_allocated(device, claim);
    let kept: Vec<Value> = claim.list("status.devices").iter().filter(|device| !is_released(device)).cloned().collect();
    claim.put("status.devices", kept);
}

fn fixed_spec<'a>(object: At<'a>, path: &'a str, write: Write) {
    if let Some(old) = write.old {
        object.keeps(old, &["spec"]);
    }
    let devices = object.field(path);
    named(devices.field("requests"), 32, request);
    let known = request_names(devices.value);
    devices.field("constraints").max_items(32);
    for constraint in devices.each("constraints") {
        references(constraint.field("requests"), &known);
        let attribute = constraint.given("matchAttribute").or(constraint.given("distinctAttribute"));
        let attribute = attribute.unwrap_or(constraint.field("matchAttribute"));
        attribute.missing_if(!attribute.is_set(), "");
        if attribute.is_set() {
            device::property_name(attribute.text(), attribute);
            attribute.invalid_if(!attribute.is_empty() && !attribute.text().contains('/'), "must include a domain");
        }
    }
    devices.field("config").max_items(32);
    for configuration in devices.each("config") {
        references(configuration.field("requests"), &known);
        device::configuration(configuration);
    }
}

/// A list of things that have names of their own.
pub(super) fn named(list: At, most: usize, check: fn(At)) {
    list.max_items(most);
    let mut names = HashSet::new();
    for item in list.items() {
        item.field("name").syntax(dns_label);
        check(item);
        item.field("name").unique(&mut names);
    }
}

fn request(request: At) {
    request.when("exactly", wanted);
    request.when("firstAvailable", |choices| named(choices, 8, wanted));
    let given = request.count(&["exactly", "firstAvailable"]);
    request.missing_if(given == 0, "one of `exactly` and `firstAvailable` is required");
    request.invalid_if(given == 2, "only one of `exactly` and `firstAvailable` may be given");
}

fn wanted(request: At) {
    request.field("deviceClassName").needs(dns_subdomain);
    device::selectors(request.field("selectors"));
    let (mode, count) = (request.field("allocationMode"), request.field("count"));
    match mode.text() {
        "All" => count.invalid_if(count.is_set(), "must not be specified when allocationMode is 'All'"),
        "ExactCount" => count.positive(),
        _ => mode.unsupported(&["All", "ExactCount"]),
    }
    for toleration in request.each("tolerations") {
        let (operator, value) = (toleration.field("operator"), toleration.field("value"));
        toleration.field("key").may_be(qualified_name);
        match operator.text() {
            "Exists" => value.invalid_if(value.is_set(), "must be empty for operator `Exists`"),
            "Equal" => value.syntax(label_value),
            _ => operator.unsupported(&["Equal", "Exists"]),
        }
        toleration.field("effect").maybe_one_of(&["NoExecute", "NoSchedule"]);
    }
}

/// Each `request` and `request/choice`.
fn request_names(devices: &Value) -> HashSet<String> {
    let mut names = HashSet::new();
    for request in devices.list("requests") {
        let name = request.text("name");
        names.extend(request.list("firstAvailable").iter().map(|choice| format!("{name}/{}", choice.text("name"))));
        names.insert(name.to_owned());
    }
    names
}

fn references(list: At, known: &HashSet<String>) {
    list.max_items(32);
    let mut seen = HashSet::new();
    for name in list.items() {
        reference(name, known);
        name.unique(&mut seen);
    }
}

fn reference(name: At, known: &HashSet<String>) {
    if name.text().matches('/').count() < 2 {
        name.syntax(|name| name.split('/').flat_map(dns_label).collect());
    }
    name.invalid_if(!known.contains(name.text()), "must be the name of a request, or request/subrequest");
}

fn status(claim: At, old: &Value, _: &str) {
    let (consumers, allocation) = (claim.field("status.reservedFor"), claim.field("status.allocation"));
    consumers.max_items(256);
    let mut uids = HashSet::new();
    for consumer in consumers.items() {
        consumer.requires(&["resource", "name", "uid"]);
        consumer.field("uid").unique(&mut uids);
    }
    consumers.forbidden_if(consumers.is_set() && !allocation.is_set(), "may not be given without an allocation");
    let grows = consumers.items().any(|consumer| !old.list("status.reservedFor").contains(consumer.value));
    let late = allocation.is_set() && grows && claim.has("metadata.deletionTimestamp");
    consumers.forbidden_if(late, "may not grow while the claim is being deleted");
    let results = allocation.field("devices.results");
    let mut devices = HashSet::new();
    for reported in claim.each("status.devices") {
        let identity = ["driver", "pool", "device"].map(|part| reported.value.text(part));
        reported.field_as("device", "deviceID").unique_by(identity, &mut devices);
        reported.invalid_if(!is_allocated(reported.value, claim.value), "must be an allocated device in the claim");
        located(reported);
        conditions(reported.field("conditions"));
        reported.field("conditions").max_items(8);
        reported.when("networkData", network_data);
    }
    if allocation.is_set() && old.has("status.allocation") {
        return claim.keeps(old, &["status.allocation"]);
    }
    allocation.when("nodeSelector", node_selector);
    results.max_items(32);
    let known = request_names(claim.value.at("spec.devices"));
    for result in results.items() {
        reference(result.field("request"), &known);
        located(result);
    }
    for configuration in allocation.each("devices.config") {
        configuration.field("source").needs_one_of(&["FromClaim", "FromClass"]);
        references(configuration.field("requests"), &known);
        device::configuration(configuration);
    }
}

fn network_data(data: At) {
    data.field("interfaceName").max_bytes(256);
    data.field("hardwareAddress").max_bytes(128);
    data.field("ips").max_items(16);
    let mut seen = HashSet::new();
    for address in data.each("ips") {
        let is_canonical = address.text().parse::<IpNet>().is_ok_and(|parsed| parsed.to_string() == address.text());
        address.invalid_if(!is_canonical, "must be an address with a prefix length, in its canonical form");
        address.unique(&mut seen);
    }
}

fn located(device: At) {
    driver_name(device.field("driver"));
    device::pool_name(device.field("pool"));
    device.field("device").syntax(dns_label);
}

fn state(claim: &Value) -> String {
    let states = [
        ("deleted", "metadata.deletionTimestamp"),
        ("allocated", "status.allocation"),
        ("reserved", "status.reservedFor"),
    ];
    joined(states.into_iter().filter(|(_, path)| claim.has(path)).map(|(state, _)| state), "pending")
}
