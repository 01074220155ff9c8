//! What the kinds that make pods from `spec.template` have in common.

use std::borrow::Cow;

use coracle_json::Value;

use crate::groups::core::pod;
use crate::toolkit::column::{self, Printed, joined, text};
use crate::toolkit::labels::{parse_labels, parse_selector, selector};
use crate::toolkit::{At, Rechecks, Row, STATUS, ValueExt};
use crate::{Scale, Subresource, Write};

pub(crate) const ROW: Row = Row {
    categories: &["all"],
    subresources: &[STATUS, SCALE],
    generation: &["spec"],
    warn,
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

/// The selector, and a template whose pods match it and keep running.
pub(crate) fn selected_template(spec: At) {
    let chosen = spec.field("selector");
    chosen.missing_if(!chosen.is_set(), "");
    selector(chosen);
    chosen.invalid_if(chosen.is_set() && chosen.is_empty(), "empty selector is invalid");
    if chosen.is_set() && parse_selector(chosen.value).is_none() {
        return chosen.invalid("invalid label selector");
    }
    matches_template(spec);
    lasting_template(spec.field("template"));
}

/// An absent selector matches nothing.
pub(crate) fn matches_template(spec: At) {
    let (chosen, labels) = (spec.value.at("selector"), spec.field("template.metadata.labels"));
    let matches =
        parse_selector(chosen).map_or(!chosen.is_null(), |chosen| chosen.matches(&parse_labels(labels.value)));
    labels.invalid_if(!matches, "`selector` does not match template `labels`");
}

pub(crate) fn lasting_template(template: At) {
    pod::spec::template(template);
    keeps_running(template);
}

pub(crate) fn keeps_running(template: At) {
    template.field("spec.restartPolicy").one_of(&["Always"]);
    template.field("spec.activeDeadlineSeconds").absent("is not supported for pods that are kept running");
}

/// The counts of a status: none is negative, and none exceeds the one that it is paired with.
pub(crate) fn counts(status: At, bounded: &[(&'static str, &str)]) {
    for (field, _) in status.value.map("").filter(|(_, value)| value.is_number()) {
        status.field(field).non_negative();
    }
    for (field, bound) in bounded {
        if status.value.int(field) > status.value.int(bound) {
            status.field(field).invalid(&format!("cannot be greater than status.{bound}"));
        }
    }
}

pub(crate) fn collisions_only_grow(object: At, old: &Value) {
    let count = object.field("status.collisionCount");
    count.invalid_if(count.value.as_i64() < old.at("status.collisionCount").as_i64(), "cannot be decremented");
}

/// Whether this is a create, or an update that moved the generation. Other updates repeat no warning.
pub(crate) fn has_new_spec(object: At, write: Write) -> bool {
    write.old.is_none_or(|old| object.value.differs("metadata.generation", old))
}

pub(crate) fn warn(object: At, write: Write) {
    if write.old.is_none() {
        pod::warnings::name(object);
    }
    if has_new_spec(object, write) {
        pod::warnings::template(object.field("spec.template"));
    }
}

/// Whether a count or percentage is zero. Text that is no percentage counts as zero.
pub(crate) fn is_zero(amount: At) -> bool {
    amount.percent().unwrap_or(amount.int()) == 0
}

/// For the kinds whose faults Kubernetes reports twice on an update.
pub(crate) fn twice_on_update(spec: At, write: Write, check: fn(At)) {
    check(spec);
    if write.old.is_some() {
        check(spec);
    }
}
