//! ResourceSlice.

use super::claim::named;
use super::device;
use crate::Write;
use crate::groups::core::pod::affinity::node_selector;
use crate::groups::core::volume::driver_name;
use crate::toolkit::column::{AGE, NAME, field};
use crate::toolkit::syntax::dns_subdomain;
use crate::toolkit::{AlsoChanged, At, Rechecks, Row, ValueExt};

pub(super) const ROW: Row = Row {
    name: "ResourceSlice",
    plural: "resourceslices",
    returns_deleted: true,
    generation: &["spec"],
    also_changed: AlsoChanged::DisabledField,
    rechecks: Rechecks::TRANSITION,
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

fn validate(slice: At, write: Write) {
    let spec = slice.field("spec");
    driver_name(spec.field("driver"));
    device::pool_name(spec.field("pool.name"));
    spec.field("pool.resourceSliceCount").positive();
    spec.field("pool.generation").non_negative();
    if let Some(old) = write.old {
        spec.keeps(old.at("spec"), &["pool.name", "driver", "nodeName"]);
    }
    let (node, all) = (spec.field("nodeName"), spec.field("allNodes"));
    spec.when("nodeName", |node| node.syntax(dns_subdomain));
    spec.when("nodeSelector", |selector| {
        node_selector(selector);
        let terms = selector.field("nodeSelectorTerms");
        terms.invalid_if(terms.len() != 1, "must have exactly one node selector term");
    });
    all.invalid_if(all.is_set() && !all.flag(), "must be either unset or set to true");
    match [!node.is_empty(), spec.has("nodeSelector"), all.flag()].into_iter().filter(|given| *given).count() {
        0 => spec.missing("one of `nodeName`, `nodeSelector` and `allNodes` is required"),
        1 => {}
        _ => spec.invalid("only one of `nodeName`, `nodeSelector` and `allNodes` may be given"),
    }
    named(spec.field("devices"), 128, properties);
}

fn properties(device: At) {
    let (attributes, capacity) = (device.field("attributes"), device.field("capacity"));
    device.invalid_if(attributes.len() + capacity.len() > 32, "may have 32 attributes and capacities at most");
    attributes.entries().chain(capacity.entries()).for_each(|(name, place)| device::property_name(name, place));
    for (_, attribute) in attributes.entries() {
        attribute.field("string").max_bytes(64);
        attribute.when("version", |version| {
            version.invalid_if(version.text().parse::<semver::Version>().is_err(), "must be a semantic version");
            version.max_bytes(64);
        });
        attribute.missing_if(attribute.is_empty(), "exactly one value must be specified");
        attribute.invalid_if(attribute.len() > 1, "exactly one value must be specified");
    }
}
