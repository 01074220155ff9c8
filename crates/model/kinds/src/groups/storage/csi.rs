//! The kinds through which CSI drivers work.

use std::collections::HashSet;

use coracle_api::Cause;
use coracle_json::Value;

use crate::Write;
use crate::groups::apps::workload::twice_on_update;
use crate::groups::core::volume;
use crate::toolkit::column::{AGE, CREATED_AT, NAME, count, field, flag, joined, text};
use crate::toolkit::labels::selector;
use crate::toolkit::syntax::{dns_subdomain, qualified_name};
use crate::toolkit::{At, Rechecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS, ValueExt, warnings};

pub(super) const DRIVER: Row = Row {
    name: "CSIDriver",
    plural: "csidrivers",
    returns_deleted: true,
    update_needs_version: true,
    defaults: &[("CSIDriver", default_driver)],
    // Its generation starts at zero.
    prepare: |driver, write| {
        if let Some(old) = write.old.filter(|old| driver.differs("spec", old)) {
            driver.put("metadata.generation", old.int("metadata.generation").saturating_add(1));
        }
    },
    rechecks: Rechecks::TRANSITION,
    validate: driver,
    columns: &[
        NAME,
        flag("AttachRequired", "Whether its volumes are attached first.", "spec.attachRequired"),
        flag("PodInfoOnMount", "Whether it is told about the pod.", "spec.podInfoOnMount"),
        flag("StorageCapacity", "Whether it reports free space.", "spec.storageCapacity"),
        text("TokenRequests", "The audiences of the tokens that it gets.", |driver| {
            joined(driver.list("spec.tokenRequests").iter().map(|request| request.text("audience")), "<unset>")
        }),
        flag("RequiresRepublish", "Whether its volumes are refreshed.", "spec.requiresRepublish"),
        text("Modes", "The kinds of volume that it serves.", |it| {
            joined(it.texts("spec.volumeLifecycleModes"), "<none>")
        }),
        AGE,
    ],
    ..Row::CLUSTER
};

pub(super) const NODE: Row = Row {
    name: "CSINode",
    plural: "csinodes",
    returns_deleted: true,
    update_needs_version: true,
    rechecks: Rechecks { whole: 2, transition: 0 },
    validate: node,
    validates_twice: true,
    columns: &[NAME, count("Drivers", "How many drivers the node has.", "spec.drivers"), AGE],
    ..Row::CLUSTER
};

pub(super) const CAPACITY: Row = Row {
    name: "CSIStorageCapacity",
    plural: "csistoragecapacities",
    update_needs_version: true,
    validate: capacity,
    warn: |capacity, _| {
        capacity.when("nodeTopology.matchLabels", warnings::node_labels);
        capacity.each("nodeTopology.matchExpressions").for_each(|each| warnings::node_label(each.field("key")));
    },
    columns: &[NAME, CREATED_AT],
    ..Row::NAMESPACED
};

pub(super) const ATTACHMENT: Row = Row {
    name: "VolumeAttachment",
    plural: "volumeattachments",
    subresources: &[STATUS],
    status_keeps: SPEC_AND_METADATA,
    status_unowned: Some(SPEC_AND_ALL_METADATA),
    returns_deleted: true,
    update_needs_version: true,
    rechecks: Rechecks { whole: 2, transition: 0 },
    part_rechecks: |_| Rechecks { whole: 2, transition: 0 },
    validate: attachment,
    validate_part: |attachment, _, _| (0..2).for_each(|_| attachment_status(attachment.field("status"))),
    columns: &[
        NAME,
        field("Attacher", "The driver that attaches it.", "spec.attacher"),
        field("PV", "The volume.", "spec.source.persistentVolumeName"),
        field("Node", "The node.", "spec.nodeName"),
        flag("Attached", "Whether it is attached.", "status.attached"),
        AGE,
    ],
    ..Row::CLUSTER
};

fn default_driver(driver: &mut Value) {
    driver.set_default("spec.attachRequired", true);
    for option in ["spec.podInfoOnMount", "spec.storageCapacity", "spec.requiresRepublish", "spec.seLinuxMount"] {
        driver.set_default(option, false);
    }
    driver.set_default("spec.fsGroupPolicy", "ReadWriteOnceWithFSType");
    driver.set_default("spec.volumeLifecycleModes", vec!["Persistent"]);
}

fn driver(driver: At, write: Write) {
    let spec = driver.field("spec");
    spec.field("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
    let mut audiences = HashSet::new();
    for request in spec.each("tokenRequests") {
        if request.passes(|_| request.field("audience").unique(&mut audiences)) {
            request.when("expirationSeconds", |seconds| seconds.within(600..=1 << 32));
        }
    }
    let modes = spec.field("volumeLifecycleModes");
    modes.items().for_each(|mode| mode.reported_at(modes).one_of(&["Persistent", "Ephemeral"]));
    if let Some(old) = write.old.map(|old| old.at("spec")) {
        let attaches = spec.field_as("attachRequired", "attachedRequired");
        attaches.invalid_if(spec.value.differs("attachRequired", old), "field is immutable");
        spec.keeps(old, &["volumeLifecycleModes"]);
    }
}

fn node(node: At, write: Write) {
    let mut names = HashSet::new();
    let before = write.old.map_or(&[][..], |old| old.list("spec.drivers"));
    for driver in node.each("spec.drivers") {
        let (name, id) = (driver.field("name"), driver.field("nodeID"));
        volume::driver_name(name);
        id.required();
        id.invalid_if(id.len() > 256, "must be 256 characters or less");
        driver.field("allocatable.count").non_negative();
        name.unique(&mut names);
        let mut keys = HashSet::new();
        for key in driver.each("topologyKeys").map(|key| key.reported_at(driver)) {
            key.required();
            key.unique(&mut keys);
            key.syntax(qualified_name);
        }
        let changed = before.iter().any(|old| old.text("name") == name.text() && old != driver.value);
        driver.reported_at(node.field("spec.drivers")).invalid_if(changed, "field is immutable");
    }
}

fn capacity(capacity: At, write: Write) {
    selector(capacity.field("nodeTopology"));
    capacity.field("storageClassName").syntax(dns_subdomain);
    capacity.field("capacity").non_negative();
    if let Some(old) = write.old {
        capacity.keeps(old, &["nodeTopology", "storageClassName"]);
    }
}

fn attachment(attachment: At, write: Write) {
    let spec = attachment.field("spec");
    twice_on_update(spec, write, attachment_spec);
    match write.old {
        Some(old) => attachment.keeps(old, &["spec"]),
        None => {
            volume::driver_name(spec.field("attacher"));
            spec.when("source.persistentVolumeName", |name| name.syntax(dns_subdomain));
        }
    }
}

fn attachment_spec(spec: At) {
    let source = spec.field("source");
    spec.field("attacher").required();
    match (source.given("persistentVolumeName"), source.given("inlineVolumeSpec")) {
        (Some(name), None) => name.missing_if(name.is_empty(), ""),
        (None, Some(inline)) => volume::inline_spec(inline),
        (None, None) => source.missing("must specify one of inlineVolumeSpec and persistentVolumeName"),
        _ => source.forbidden("must specify only one of inlineVolumeSpec and persistentVolumeName"),
    }
    spec.field("nodeName").syntax(dns_subdomain);
}

fn attachment_status(status: At) {
    const MAX_METADATA_BYTES: usize = 256 * 1024;
    let metadata = status.field("attachmentMetadata");
    if metadata.entries().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_METADATA_BYTES {
        metadata.report(Cause::too_long(metadata, MAX_METADATA_BYTES));
    }
    status.field("attachError.message").max_bytes(1024);
    status.field("detachError.message").max_bytes(1024);
}
