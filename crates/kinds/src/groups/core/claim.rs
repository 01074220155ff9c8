//! PersistentVolumeClaim.

use serde_json::Value;

use super::resources;
use crate::Write;
use crate::toolkit::column::{AGE, NAME, field, field_or, joined, or, text};
use crate::toolkit::{Json, Row, STATUS};

pub(super) const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(super) const ROW: Row = Row {
    name: "PersistentVolumeClaim",
    plural: "persistentvolumeclaims",
    short_names: &["pvc"],
    subresources: &[STATUS],
    returns_deleted: true,
    defaults: &[
        ("PersistentVolumeClaimSpec", |spec| {
            spec.fill("volumeMode", "Filesystem");
            resources::round(spec, &["resources.limits", "resources.requests"]);
        }),
        ("PersistentVolumeClaim", |claim| {
            claim.fill("status.phase", "Pending");
            resources::round(claim, &["status.capacity", "status.allocatedResources"]);
        }),
    ],
    prepare,
    columns: &[
        NAME,
        text("Status", "Its phase.", phase),
        field("Volume", "The volume that it is bound to.", "spec.volumeName"),
        text("Capacity", "How much its volume holds.", |claim| {
            or(claim.text("status.capacity.storage"), if claim.has("spec.volumeName") { "0" } else { "" })
        }),
        text("Access Modes", "How its volume can be mounted.", |claim| access_modes(claim.at("status"))),
        text("StorageClass", "Its storage class.", storage_class),
        field_or("VolumeAttributesClass", "Its attributes class.", "spec.volumeAttributesClassName", "<unset>"),
        AGE,
        field_or("VolumeMode", "Whether it is a file system or a device.", "spec.volumeMode", "<unset>").wide(),
    ],
    ..Row::NAMESPACED
};

/// The two fields for a data source mirror each other. Alone, the older one knows only claims and snapshots.
fn prepare(claim: &mut Value, write: Write) {
    claim.fill("status.phase", "Pending");
    if claim.has("spec.dataSourceRef.namespace") {
        claim.cut("spec.dataSourceRef");
    }
    let source = claim.at("spec.dataSource");
    let known = matches!(
        (source.text("apiGroup"), source.text("kind")),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    if !known && !claim.has("spec.dataSourceRef") && !write.old.is_some_and(|old| old.has("spec.dataSource")) {
        claim.cut("spec.dataSource");
    }
    for (from, to) in [("spec.dataSource", "spec.dataSourceRef"), ("spec.dataSourceRef", "spec.dataSource")] {
        claim.fill(to, claim.at(from).clone());
    }
}

pub(super) fn phase(object: &Value) -> String {
    if object.has("metadata.deletionTimestamp") { "Terminating" } else { object.text("status.phase") }.to_owned()
}

pub(super) fn access_modes(holder: &Value) -> String {
    let modes =
        [("ReadWriteOnce", "RWO"), ("ReadOnlyMany", "ROX"), ("ReadWriteMany", "RWX"), ("ReadWriteOncePod", "RWOP")];
    let held = modes.into_iter().filter(|(mode, _)| holder.texts("accessModes").any(|each| each == *mode));
    joined(held.map(|(_, short)| short), "")
}

pub(super) fn storage_class(object: &Value) -> String {
    let annotated = object.at("metadata.annotations")[CLASS_ANNOTATION].as_str();
    annotated.unwrap_or(object.text("spec.storageClassName")).to_owned()
}
