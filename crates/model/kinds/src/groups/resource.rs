//! The API group `resource.k8s.io`, for dynamic resource allocation.

mod claim;
mod device;
mod slice;

use crate::row::{Group, Row};

pub(super) const GROUP: Group = Group {
    name: "resource.k8s.io",
    version: "v1",
    package: "api.resource.v1",
    rows: &[CLASS, claim::ROW, claim::TEMPLATE, slice::ROW],
};

const CLASS: Row = Row {
    name: "DeviceClass",
    plural: "deviceclasses",
    returns_deleted: true,
    generation: &["spec"],
    validates_twice: true,
    validate: |class, _| {
        device::validate_selectors(class.field("spec.selectors"));
        class.field("spec.config").max_items(32);
        class.items_at("spec.config").for_each(device::validate_configuration);
    },
    ..Row::CLUSTER
};
