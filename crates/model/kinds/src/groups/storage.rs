//! The API group `storage.k8s.io`.

mod class;
mod csi;

use coracle_api::ResourceId;

use crate::row::{Group, Row};

pub(super) const GROUP: Group = Group {
    name: "storage.k8s.io",
    version: "v1",
    package: "api.storage.v1",
    rows: &[csi::DRIVER, csi::NODE, csi::CAPACITY, class::STORAGE, csi::ATTACHMENT, class::ATTRIBUTES],
};

pub(super) const V1BETA1: Group = Group {
    version: "v1beta1",
    package: "api.storage.v1beta1",
    rows: &[Row { names_replacement: true, ..class::ATTRIBUTES.beta(&ATTRIBUTES_CLASSES, 34) }],
    ..GROUP
};

static ATTRIBUTES_CLASSES: ResourceId = ResourceId::of(GROUP.name, "v1", class::ATTRIBUTES.plural);
