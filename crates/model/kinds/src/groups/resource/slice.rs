//! The kind ResourceSlice.

use super::claim::validate_named_list;
use super::device;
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
    validate,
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

fn validate(slice: Cursor, write: Write) {
    let spec = slice.field("spec");
    validate_driver_name(spec.field("driver"));
    device::validate_pool_name(spec.field("pool.name"));
    spec.field("pool.resourceSliceCount").positive();
    spec.field("pool.generation").non_negative();
    if let Some(old) = write.old {
        spec.check_immutable(old.at("spec"), &["pool.name", "driver", "nodeName"]);
    }
    let node = spec.field("nodeName");
    let all = spec.field("allNodes");
    spec.if_set("nodeName", |node| node.check_syntax(dns_subdomain));
    spec.if_set("nodeSelector", |selector| {
        validate_node_selector(selector);
        let terms = selector.field("nodeSelectorTerms");
        terms.invalid_if(terms.len() != 1, "must have exactly one node selector term");
    });
    all.invalid_if(all.is_set() && !all.flag(), "must be either unset or set to true");
    match [!node.is_empty(), spec.has("nodeSelector"), all.flag()].into_iter().filter(|given| *given).count() {
        0 => spec.missing("one of `nodeName`, `nodeSelector` and `allNodes` is required"),
        1 => {}
        _ => spec.invalid("only one of `nodeName`, `nodeSelector` and `allNodes` may be given"),
    }
    validate_named_list(spec.field("devices"), 128, validate_properties);
}

fn validate_properties(device: Cursor) {
    let attributes = device.field("attributes");
    let capacity = device.field("capacity");
    device.invalid_if(attributes.len() + capacity.len() > 32, "may have 32 attributes and capacities at most");
    attributes
        .entries()
        .chain(capacity.entries())
        .for_each(|(name, place)| device::validate_property_name(name, place));
    for (_, attribute) in attributes.entries() {
        attribute.field("string").max_bytes(64);
        attribute.if_set("version", |version| {
            version.invalid_if(version.text().parse::<semver::Version>().is_err(), "must be a semantic version");
            version.max_bytes(64);
        });
        attribute.missing_if(attribute.is_empty(), "exactly one value must be specified");
        attribute.invalid_if(attribute.len() > 1, "exactly one value must be specified");
    }
}
