//! The kind ResourceSlice.

use coracle_api::Version;
use coracle_json::Value;

use super::claim::validate_named_list;
use super::{capacity, counters, device, list, taint};
use crate::column::{AGE, NAME, field};
use crate::groups::core::pod::affinity::validate_node_selector;
use crate::groups::core::volume::validate_driver_name;
use crate::row::{GenerationTrigger, MetadataChecks, Row};
use crate::validation::Cursor;
use crate::validation::syntax::dns_subdomain;
use crate::{ValueExt, Write};

pub(super) const ROW: Row = Row {
    name: "ResourceSlice",
    plural: "resourceslices",
    returns_deleted: true,
    generation: &["spec"],
    generation_trigger: GenerationTrigger::DisabledField,
    metadata_checks: MetadataChecks::UPDATE,
    prepare,
    validate,
    warn,
    selects_by_namespace: false,
    fields: &[
        ("spec.nodeName", |slice| slice.text("spec.nodeName").to_owned()),
        ("spec.driver", |slice| slice.text("spec.driver").to_owned()),
    ],
    columns: &[
        NAME,
        field("Node", "The node that has the devices.", "spec.nodeName"),
        field("Driver", "Their driver.", "spec.driver"),
        field("Pool", "Their pool.", "spec.pool.name"),
        AGE,
    ],
    ..Row::CLUSTER
};

fn prepare(slice: &mut Value, write: Write) {
    if slice.list("spec.devices").iter().any(|device| device.has("taints")) {
        let taints = slice.list_mut("spec.devices").iter_mut().flat_map(|device| device.list_mut("taints"));
        taints.for_each(|taint| taint::set_time_added(taint, write.now));
    }
}

fn warn(slice: Cursor, write: Write) {
    let driver = slice.field("spec.driver");
    if write.profile.is_at_least(Version::V1_35) && driver.text().contains(char::is_uppercase) {
        driver.warn(&format!("driver names should be lowercase; {:?} contains uppercase characters", driver.text()));
    }
}

fn validate(slice: Cursor, write: Write) {
    let spec = slice.field("spec");
    validate_driver_name(spec.field("driver"));
    device::validate_pool_name(spec.field("pool.name"));
    spec.field("pool.resourceSliceCount").positive();
    spec.field("pool.generation").non_negative();
    if let Some(old) = write.old {
        spec.check_immutable(old.at("spec"), &["pool.name", "driver", "nodeName"]);
    }
    validate_nodes(spec, &["allNodes", "perDeviceNodeSelection"], |selector| {
        let terms = selector.field("nodeSelectorTerms");
        terms.invalid_if(terms.len() != 1, "must have exactly one node selector term");
    });
    let has_new_limits = write.profile.is_at_least(Version::V1_35);
    let has_fewer =
        has_new_limits && spec.items_at("devices").any(|each| each.count(&["taints", "consumesCounters"]) > 0);
    let selects_per_device = spec.value.flag("perDeviceNodeSelection");
    validate_named_list(spec.field("devices"), if has_fewer { 64 } else { 128 }, &|device| {
        validate_properties(device);
        list::items(device.field("taints"), if has_new_limits { 16 } else { 4 }).for_each(taint::validate);
        device::validate_binding_conditions(device);
        if selects_per_device {
            validate_nodes(device, &["allNodes"], |_| {});
        } else if device.count(&["nodeName", "nodeSelector", "allNodes"]) > 0 {
            device.invalid("may have `nodeName`, `nodeSelector` or `allNodes` only with `perDeviceNodeSelection`");
        }
    });
    counters::validate(spec);
}

/// Requires a slice or a device to say in exactly one way which nodes have access: by name, by selector, or by a flag.
fn validate_nodes<'a>(holder: Cursor<'a>, flags: &[&'a str], check_selector: fn(Cursor)) {
    holder.if_set("nodeName", |node| node.check_syntax(dns_subdomain));
    holder.if_set("nodeSelector", |selector| {
        validate_node_selector(selector);
        check_selector(selector);
    });
    let mut given = usize::from(!holder.field("nodeName").is_empty()) + usize::from(holder.has("nodeSelector"));
    for flag in flags.iter().filter_map(|name| holder.field_if_set(name)) {
        flag.invalid_if(!flag.flag(), "must be either unset or set to true");
        given += usize::from(flag.flag());
    }
    match given {
        0 => holder.missing("one of `nodeName`, `nodeSelector` and `allNodes` is required"),
        1 => {}
        _ => holder.invalid("may select its nodes in only one way"),
    }
}

fn validate_properties(device: Cursor) {
    let attributes = device.field("attributes");
    let capacity = device.field("capacity");
    device.invalid_if(attributes.len() + capacity.len() > 32, "may have 32 attributes and capacities at most");
    list::keys(attributes)
        .chain(list::keys(capacity))
        .for_each(|(name, place)| device::validate_property_name(name, place));
    capacity.entries().for_each(|(_, each)| capacity::validate(each, device.value.flag("allowMultipleAllocations")));
    for (_, attribute) in attributes.entries() {
        attribute.field("string").max_bytes(64);
        attribute.if_set("version", |version| {
            version.invalid_if(version.text().parse::<semver::Version>().is_err(), "must be a semantic version");
            version.max_bytes(64);
        });
        match attribute.len() {
            1 => {}
            0 if !device.profile().is_at_least(Version::V1_35) => {
                attribute.missing("exactly one value must be specified")
            }
            _ => attribute.invalid("exactly one value must be specified"),
        }
    }
}
