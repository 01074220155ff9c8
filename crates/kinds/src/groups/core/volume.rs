//! PersistentVolume.

use serde_json::{Value, json};

use super::claim::{access_modes, storage_class};
use super::resources;
use crate::Write;
use crate::toolkit::column::{AGE, NAME, field, field_or, text};
use crate::toolkit::{Json, Row, STATUS};

pub(super) const ROW: Row = Row {
    name: "PersistentVolume",
    plural: "persistentvolumes",
    short_names: &["pv"],
    subresources: &[STATUS],
    returns_deleted: true,
    defaults: &[("PersistentVolume", |volume| {
        volume.fill("status.phase", "Pending");
        volume.fill("spec.persistentVolumeReclaimPolicy", "Retain");
        volume.fill("spec.volumeMode", "Filesystem");
        resources::round(volume, &["spec.capacity"]);
    })],
    prepare,
    columns: &[
        NAME,
        field_or("Capacity", "How much it holds.", "spec.capacity.storage", "0"),
        text("Access Modes", "How it can be mounted.", |volume| access_modes(volume.at("spec"))),
        field("Reclaim Policy", "What happens when it is released.", "spec.persistentVolumeReclaimPolicy"),
        text("Status", "Its phase.", super::claim::phase),
        text("Claim", "The claim that it is bound to.", |volume| match volume.at("spec.claimRef") {
            Value::Null => String::new(),
            claim => format!("{}/{}", claim.text("namespace"), claim.text("name")),
        }),
        text("StorageClass", "Its storage class.", storage_class),
        field_or("VolumeAttributesClass", "Its attributes class.", "spec.volumeAttributesClassName", "<unset>"),
        field("Reason", "Why it failed.", "status.reason"),
        AGE,
        field_or("VolumeMode", "Whether it is a file system or a device.", "spec.volumeMode", "<unset>").wide(),
    ],
    ..Row::CLUSTER
};

fn prepare(volume: &mut Value, write: Write) {
    const CHANGED: &str = "status.lastPhaseTransitionTime";
    match write.old {
        None => volume.put("status", json!({"phase": "Pending", "lastPhaseTransitionTime": write.now})),
        Some(old) if volume.differs("status.phase", old) => {
            if !volume.has(CHANGED) || !volume.differs(CHANGED, old) {
                volume.put(CHANGED, json!(write.now));
            }
        }
        Some(old) => volume.fill(CHANGED, old.at(CHANGED).clone()),
    }
}
