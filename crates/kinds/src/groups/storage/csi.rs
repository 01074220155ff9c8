//! The kinds through which CSI drivers work.

use serde_json::Value;

use crate::toolkit::column::{AGE, NAME, count, field, field_or, flag, joined, text};
use crate::toolkit::{Json, Row, STATUS};

pub(super) const DRIVER: Row = Row {
    name: "CSIDriver",
    plural: "csidrivers",
    returns_deleted: true,
    update_needs_version: true,
    defaults: &[("CSIDriver", default_driver)],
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
    columns: &[NAME, count("Drivers", "How many drivers the node has.", "spec.drivers"), AGE],
    ..Row::CLUSTER
};

pub(super) const CAPACITY: Row = Row {
    name: "CSIStorageCapacity",
    plural: "csistoragecapacities",
    update_needs_version: true,
    columns: &[
        NAME,
        field("StorageClassName", "The class that has the space.", "storageClassName"),
        field_or("Capacity", "How much is free.", "capacity", "<unset>"),
    ],
    ..Row::NAMESPACED
};

pub(super) const ATTACHMENT: Row = Row {
    name: "VolumeAttachment",
    plural: "volumeattachments",
    subresources: &[STATUS],
    returns_deleted: true,
    update_needs_version: true,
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
    driver.fill("spec.attachRequired", true);
    for option in ["spec.podInfoOnMount", "spec.storageCapacity", "spec.requiresRepublish", "spec.seLinuxMount"] {
        driver.fill(option, false);
    }
    driver.fill("spec.fsGroupPolicy", "ReadWriteOnceWithFSType");
    driver.fill("spec.volumeLifecycleModes", vec!["Persistent"]);
    driver.cut("spec.nodeAllocatableUpdatePeriodSeconds");
}
