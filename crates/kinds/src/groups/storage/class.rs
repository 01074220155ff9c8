//! StorageClass and VolumeAttributesClass.

use serde_json::Value;

use crate::toolkit::column::{AGE, NAME, any, field, name_as};
use crate::toolkit::{Json, Row};

pub(super) const STORAGE: Row = Row {
    name: "StorageClass",
    plural: "storageclasses",
    short_names: &["sc"],
    returns_deleted: true,
    defaults: &[("StorageClass", |class| {
        class.fill("reclaimPolicy", "Delete");
        class.fill("volumeBindingMode", "Immediate");
    })],
    columns: &[
        name_as(marked_name),
        field("Provisioner", "What makes its volumes.", "provisioner"),
        field("ReclaimPolicy", "What happens to a released volume.", "reclaimPolicy"),
        field("VolumeBindingMode", "When a claim gets its volume.", "volumeBindingMode"),
        any("AllowVolumeExpansion", "Whether its volumes can grow.", |class| class.flag("allowVolumeExpansion").into()),
        AGE,
    ],
    ..Row::CLUSTER
};

pub(super) const ATTRIBUTES: Row = Row {
    name: "VolumeAttributesClass",
    plural: "volumeattributesclasses",
    short_names: &["vac"],
    returns_deleted: true,
    columns: &[NAME, field("DriverName", "The driver that reads its parameters.", "driverName"), AGE],
    ..Row::CLUSTER
};

fn marked_name(class: &Value) -> String {
    let marks = ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
    let is_default = marks.iter().any(|mark| class.at("metadata.annotations")[mark] == "true");
    format!("{}{}", class.text("metadata.name"), if is_default { " (default)" } else { "" })
}
