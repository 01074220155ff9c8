//! The kind PersistentVolume.

mod source;

use coracle_api::Gate;
use coracle_json::{Value, json};

pub(crate) use self::source::validate_driver_name;
use super::claim::{ATTRIBUTES_ARE_OFF, CLASS_ANNOTATION, access_modes, storage_class, validate_access_modes};
use super::pod::affinity::validate_node_selector;
use super::resources;
use crate::column::{AGE, NAME, field, field_or, text};
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::labels::BETA_NODE_LABELS;
use crate::validation::syntax::dns_subdomain;
use crate::validation::{Cursor, warnings};
use crate::{ValueExt, Write};

const MOUNT_OPTIONS: &str = "volume.beta.kubernetes.io/mount-options";

pub(super) const ROW: Row = Row {
    name: "PersistentVolume",
    plural: "persistentvolumes",
    short_names: &["pv"],
    subresources: &[STATUS],
    returns_deleted: true,
    defaults: &[("PersistentVolume", |volume| {
        volume.set_default("status.phase", "Pending");
        volume.set_default("spec.persistentVolumeReclaimPolicy", "Retain");
        volume.set_default("spec.volumeMode", "Filesystem");
        resources::round(volume, &["spec.capacity"]);
    })],
    prepare,
    metadata_checks: MetadataChecks { object_meta: 2, update: 0 },
    validate,
    warn,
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
    super::claim::drop_disabled_attributes_class(volume, write);
    match write.old {
        None => volume.put("status", json!({"phase": "Pending", "lastPhaseTransitionTime": write.now})),
        Some(old) if volume.differs("status.phase", old) => {
            if !volume.has(CHANGED) || !volume.differs(CHANGED, old) {
                volume.put(CHANGED, json!(write.now));
            }
        }
        Some(old) => volume.set_default(CHANGED, old.at(CHANGED).clone()),
    }
}

fn validate(volume: Cursor, write: Write) {
    let spec = volume.field("spec");
    let name = volume.value.text("metadata.name");
    validate_spec(spec, name);
    let annotations = volume.field("metadata.annotations");
    let has_options = annotations.value.get(MOUNT_OPTIONS).is_some();
    let misplaced = has_options && !source::takes_mount_options(spec.value);
    annotations
        .pseudo_field(MOUNT_OPTIONS)
        .forbidden_if(misplaced, "may not specify mount options for this volume type");
    let Some(old) = write.old.map(|old| old.at("spec")) else { return };
    // Kubernetes reports these errors twice on an update.
    validate_spec(spec, name);
    spec.pseudo_field("persistentvolumesource")
        .forbidden_if(source::has_changed(spec.value, old), "is immutable after creation");
    spec.with_root_path("").check_immutable(old, &["volumeMode"]);
    if old.has("nodeAffinity") && !write.profile.has(Gate::MutablePVNodeAffinity) {
        spec.with_root_path("")
            .field("nodeAffinity")
            .check_immutable(&with_renamed_labels(old.at("nodeAffinity"), spec.value), &[""]);
    }
    let class = spec.field("volumeAttributesClassName");
    if write.profile.has(Gate::VolumeAttributesClass) {
        class.forbidden_if(old.has("volumeAttributesClassName") && !class.is_set(), "may not be unset");
    } else {
        class.forbidden_if(spec.value.differs("volumeAttributesClassName", old), ATTRIBUTES_ARE_OFF);
    }
}

/// Returns the old node affinity with beta labels replaced by their stable names wherever the new spec did so, which is
/// the only change allowed.
fn with_renamed_labels(old: &Value, spec: &Value) -> Value {
    const TERMS: &str = "required.nodeSelectorTerms";
    let mut renamed = old.clone();
    for (term, new_term) in renamed.list_mut(TERMS).iter_mut().zip(spec.at("nodeAffinity").list(TERMS)) {
        for (requirement, new) in term.list_mut("matchExpressions").iter_mut().zip(new_term.list("matchExpressions")) {
            if BETA_NODE_LABELS.contains(&(requirement.text("key"), new.text("key"))) {
                requirement.restore("key", new);
            }
        }
    }
    renamed
}

fn warn(volume: Cursor, _: Write) {
    warnings::deprecated_annotation(volume, CLASS_ANNOTATION, "spec.storageClassName");
    warnings::deprecated_annotation(volume, MOUNT_OPTIONS, "spec.mountOptions");
    let spec = volume.field("spec");
    let reclaim = spec.field("persistentVolumeReclaimPolicy");
    if reclaim.text() == "Recycle" {
        reclaim.warn("Recycle is deprecated; use dynamic provisioning instead");
    }
    spec.items_at("nodeAffinity.required.nodeSelectorTerms").for_each(warnings::node_selector_term);
    warnings::deprecated_sources(spec, &["cephfs", "glusterfs", "photonPersistentDisk", "rbd", "scaleIO", "storageos"]);
}

fn validate_spec(spec: Cursor, name: &str) {
    let capacity = spec.field("capacity");
    capacity.required();
    if capacity.len() != 1 || !capacity.has("storage") {
        capacity.unsupported(&["storage"]);
    }
    for (_, amount) in capacity.entries() {
        amount.non_negative();
        amount.positive();
    }
    let reclaim = spec.field("persistentVolumeReclaimPolicy");
    reclaim.one_of(&["Delete", "Recycle", "Retain"]);
    let is_root = spec
        .value
        .at("hostPath.path")
        .as_str()
        .is_some_and(|path| path.starts_with('/') && path.split('/').all(|part| matches!(part, "" | "." | "..")));
    reclaim.forbidden_if(is_root && reclaim.text() == "Recycle", "may not be 'Recycle' for a hostPath mount of '/'");
    spec.if_set("nodeAffinity", |affinity| match affinity.field_if_set("required") {
        Some(required) => validate_node_selector(required),
        None => affinity.field("required").missing("must specify required node constraints"),
    });
    spec.field("storageClassName").check_syntax_if_set(dns_subdomain);
    spec.field("volumeMode").one_of(&["Block", "Filesystem"]);
    spec.if_set("volumeAttributesClassName", |class| {
        class.require_syntax(dns_subdomain);
        spec.field("csi").missing_if(!spec.has("csi"), "only a CSI volume can have an attributes class");
    });
    validate_access_modes(spec.field("accessModes"));
    source::validate(spec, name, spec.has("nodeAffinity"));
}

/// Validates the `inlineVolumeSpec` of a VolumeAttachment, which describes a volume that has no PersistentVolume.
pub(crate) fn validate_inline_spec(spec: Cursor) {
    for field in ["claimRef", "capacity", "nodeAffinity", "storageClassName"] {
        spec.field(field).forbid_if_set("may not be specified for an inline volume");
    }
    spec.field("csi").missing_if(!spec.has("csi"), "an inline volume must be a CSI volume");
    for (field, only) in [("persistentVolumeReclaimPolicy", "Retain"), ("volumeMode", "Filesystem")] {
        spec.if_set(field, |field| {
            field.forbidden_if(field.text() != only, &format!("must be {only} for an inline volume"))
        });
    }
    validate_access_modes(spec.field("accessModes"));
    source::validate(spec, "", false);
}
