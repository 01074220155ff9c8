//! The API group `resource.k8s.io`, for dynamic resource allocation. Its beta versions are stored as v1.

mod capacity;
pub(crate) mod claim;
mod claim_status;
mod counters;
mod device;
mod list;
mod request_name;
mod slice;
mod taint;
mod v1beta1;

use coracle_api::ResourceId;

use super::core::resources::is_extended;
use crate::Write;
use crate::row::{Group, Row};
use crate::validation::Cursor;

pub(super) const GROUP: Group = Group {
    name: "resource.k8s.io",
    version: "v1",
    package: "api.resource.v1",
    rows: &[CLASS, claim::ROW, claim::TEMPLATE, slice::ROW],
};

pub(super) const V1BETA2: Group = Group {
    version: "v1beta2",
    package: "api.resource.v1beta2",
    rows: &[
        CLASS.beta(&CLASSES, 36),
        taint::RULE,
        claim::ROW.beta(&CLAIMS, 36),
        claim::TEMPLATE.beta(&TEMPLATES, 36),
        slice::ROW.beta(&SLICES, 36),
    ],
    ..GROUP
};

pub(super) const V1BETA1: Group = Group {
    version: "v1beta1",
    package: "api.resource.v1beta1",
    rows: &[CLASS.beta(&CLASSES, 35), v1beta1::CLAIM, v1beta1::TEMPLATE, v1beta1::SLICE],
    ..GROUP
};

static CLASSES: ResourceId = ResourceId::of(GROUP.name, "v1", CLASS.plural);
static CLAIMS: ResourceId = ResourceId::of(GROUP.name, "v1", claim::ROW.plural);
static TEMPLATES: ResourceId = ResourceId::of(GROUP.name, "v1", claim::TEMPLATE.plural);
static SLICES: ResourceId = ResourceId::of(GROUP.name, "v1", slice::ROW.plural);

const CLASS: Row = Row {
    name: "DeviceClass",
    plural: "deviceclasses",
    returns_deleted: true,
    generation: &["spec"],
    validate: validate_class,
    validates_twice: true,
    adjust: Row::validate_once_since_1_35,
    ..Row::CLUSTER
};

fn validate_class(class: Cursor, _: Write) {
    device::validate_selectors(class.field("spec.selectors"));
    list::items(class.field("spec.config"), 32).for_each(device::validate_configuration);
    class.if_set("spec.extendedResourceName", |name| {
        name.invalid_if(!is_extended(name.text()), "must be a valid extended resource name");
    });
}
