//! What the kinds that make pods from `spec.template` have in common.

use std::borrow::Cow;

use serde_json::Value;

use crate::groups::core::pod;
use crate::toolkit::column::{self, Printed, joined, text};
use crate::toolkit::{Json, Rechecks, Row, STATUS};
use crate::{Scale, Subresource};

pub(crate) const ROW: Row = Row {
    categories: &["all"],
    subresources: &[STATUS, SCALE],
    generation: &["spec"],
    keep_extensions: |object, old| pod::keep_extensions(object, old, "spec.template.spec"),
    rechecks: Rechecks::TRANSITION,
    ..Row::NAMESPACED
};

const SCALE: Subresource = Subresource::Scale(Scale {
    spec_replicas: Cow::Borrowed("/spec/replicas"),
    status_replicas: Cow::Borrowed("/status/replicas"),
    selector: Some(Cow::Borrowed("/spec/selector")),
});

pub(crate) const CONTAINERS: Printed =
    text("Containers", "The containers in the template.", |object| of_containers(object, "name")).wide();
pub(crate) const IMAGES: Printed =
    text("Images", "The images in the template.", |object| of_containers(object, "image")).wide();
pub(crate) const SELECTOR: Printed =
    text("Selector", "Which pods are its own.", |object| column::selector(object.at("spec.selector"))).wide();

fn of_containers(object: &Value, field: &str) -> String {
    let places = ["spec.template", "spec.jobTemplate.spec.template", "template"];
    let containers = places.iter().flat_map(|place| object.at(place).list("spec.containers"));
    joined(containers.map(|container| container.text(field)), "")
}

/// `2/3`.
pub(crate) fn ready(object: &Value) -> String {
    format!("{}/{}", object.int("status.readyReplicas"), object.int("spec.replicas"))
}
