//! The status of a ResourceClaim: its allocation, its consumers, and what drivers report about its devices.

use std::collections::HashSet;

use coracle_json::Value;
use ipnet::IpNet;

use super::request_name::{request_names, validate_reference, validate_references};
use super::{device, list};
use crate::groups::core::pod::affinity::validate_node_selector;
use crate::groups::core::volume::validate_driver_name;
use crate::validation::Cursor;
use crate::validation::labels::validate_conditions;
use crate::validation::syntax::dns_label;
use crate::{ValueExt, Write};

/// Returns what tells one allocated device, or one share of a device, from the others.
fn identity(device: &Value) -> [&Value; 4] {
    ["driver", "pool", "device", "shareID"].map(|part| device.at(part))
}

fn allocated(claim: &Value) -> HashSet<[&Value; 4]> {
    claim.list("status.allocation.devices.results").iter().map(identity).collect()
}

/// Drops the status of each device that this write deallocates, so that the scheduler need not know about that status.
pub(super) fn prepare(claim: &mut Value, write: Write) {
    let Some(old) = write.old.filter(|_| claim.has("status.devices")) else { return };
    let released = &allocated(old) - &allocated(claim);
    let reported = claim.list("status.devices").iter();
    let kept: Vec<Value> = reported.filter(|device| !released.contains(&identity(device))).cloned().collect();
    claim.put("status.devices", kept);
}

pub(super) fn validate(claim: Cursor, old: &Value, _: &str) {
    let consumers = claim.field("status.reservedFor");
    let allocation = claim.field("status.allocation");
    let mut uids = HashSet::new();
    for consumer in list::items(consumers, 256) {
        consumer.require_fields(&["resource", "name", "uid"]);
        list::unique(consumer, "uid", &mut uids);
    }
    consumers.forbidden_if(consumers.is_set() && !allocation.is_set(), "may not be given without an allocation");
    let grows = consumers.items().any(|consumer| !old.list("status.reservedFor").contains(consumer.value));
    let late = allocation.is_set() && grows && claim.has("metadata.deletionTimestamp");
    consumers.forbidden_if(late, "may not grow while the claim is being deleted");
    let allocated = allocated(claim.value);
    let mut devices = HashSet::new();
    for reported in claim.items_at("status.devices") {
        let identity = identity(reported.value);
        list::duplicate_place(reported, reported.field_as("device", "deviceID")).unique_by(identity, &mut devices);
        reported.invalid_if(!allocated.contains(&identity), "must be an allocated device in the claim");
        validate_device_id(reported);
        validate_conditions(reported.field("conditions"));
        reported.field("conditions").max_items(8);
        reported.if_set("data", device::validate_json_object);
        reported.if_set("networkData", validate_network_data);
    }
    if allocation.is_set() && old.has("status.allocation") {
        return claim.check_immutable(old, &["status.allocation"]);
    }
    allocation.if_set("nodeSelector", validate_node_selector);
    let known = request_names(claim.value.at("spec.devices"));
    for result in list::items(allocation.field("devices.results"), 32) {
        validate_reference(result.field("request"), &known);
        validate_device_id(result);
        device::validate_binding_conditions(result);
    }
    for configuration in list::items(allocation.field("devices.config"), 64) {
        configuration.field("source").require_one_of(&["FromClaim", "FromClass"]);
        validate_references(configuration.field("requests"), &known);
        device::validate_configuration(configuration);
    }
}

fn validate_network_data(data: Cursor) {
    data.field("interfaceName").max_bytes(256);
    data.field("hardwareAddress").max_bytes(128);
    let mut seen = HashSet::new();
    for address in list::items(data.field("ips"), 16) {
        let is_canonical = address.text().parse::<IpNet>().is_ok_and(|parsed| parsed.to_string() == address.text());
        address.invalid_if(!is_canonical, "must be an address with a prefix length, in its canonical form");
        address.unique(&mut seen);
    }
}

fn validate_device_id(device: Cursor) {
    validate_driver_name(device.field("driver"));
    device::validate_pool_name(device.field("pool"));
    device.field("device").check_syntax(dns_label);
    device.if_set("shareID", |id| {
        let parts = || id.text().split('-');
        let is_hex = parts().flat_map(str::chars).all(|digit| matches!(digit, '0'..='9' | 'a'..='f'));
        id.invalid_if(!is_hex || !parts().map(str::len).eq([8, 4, 4, 4, 12]), "must be a UUID in lower case");
    });
}
