//! The columns, validation and warnings that the kinds with a `spec.template` share.

use std::borrow::Cow;

use coracle_json::Value;

use crate::column::{self, PrinterColumn, joined, text};
use crate::groups::core::pod;
use crate::row::{MetadataChecks, Row, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::{parse_labels, parse_selector, validate_selector};
use crate::{Scale, Subresource, ValueExt, Write};

pub(crate) const ROW: Row = Row {
    categories: &["all"],
    subresources: &[STATUS, SCALE],
    generation: &["spec"],
    warn,
    keep_extensions: |object, old| pod::keep_extensions(object, old, "spec.template.spec"),
    metadata_checks: MetadataChecks::UPDATE,
    ..Row::NAMESPACED
};

const SCALE: Subresource = Subresource::Scale(Scale {
    spec_replicas: Cow::Borrowed("/spec/replicas"),
    status_replicas: Cow::Borrowed("/status/replicas"),
    selector: Some(Cow::Borrowed("/spec/selector")),
});

pub(crate) const CONTAINERS: PrinterColumn =
    text("Containers", "The containers in the template.", |object| container_column(object, "name")).wide();
pub(crate) const IMAGES: PrinterColumn =
    text("Images", "The images in the template.", |object| container_column(object, "image")).wide();
pub(crate) const SELECTOR: PrinterColumn =
    text("Selector", "Which pods are its own.", |object| column::selector(object.at("spec.selector"))).wide();

fn container_column(object: &Value, field: &str) -> String {
    // Each kind has its template at one of these pointers.
    let pointers = ["/spec/template", "/spec/jobTemplate/spec/template", "/template"];
    let templates = pointers.iter().filter_map(|pointer| object.pointer(pointer));
    let containers = templates.flat_map(|template| template.list("spec.containers"));
    joined(containers.map(|container| container.text(field)), "")
}

/// Formats the ready and desired replicas, such as `2/3`.
pub(crate) fn ready(object: &Value) -> String {
    format!("{}/{}", object.int("status.readyReplicas"), object.int("spec.replicas"))
}

/// Validates the selector, and that the template matches it and describes long-running pods.
pub(crate) fn validate_selector_and_template(spec: Cursor) {
    let selector_field = spec.field("selector");
    selector_field.missing_if(!selector_field.is_set(), "");
    validate_selector(selector_field);
    selector_field.invalid_if(selector_field.is_set() && selector_field.is_empty(), "empty selector is invalid");
    if selector_field.is_set() && parse_selector(selector_field.value).is_none() {
        return selector_field.invalid("invalid label selector");
    }
    validate_selector_matches_template(spec);
    validate_long_running_template(spec.field("template"));
}

/// Validates that the selector matches the template's labels. An absent selector matches nothing.
pub(crate) fn validate_selector_matches_template(spec: Cursor) {
    let selector_field = spec.value.at("selector");
    let labels = spec.field("template.metadata.labels");
    let matches = parse_selector(selector_field)
        .map_or(!selector_field.is_null(), |selector_field| selector_field.matches(&parse_labels(labels.value)));
    labels.invalid_if(!matches, "`selector` does not match template `labels`");
}

pub(crate) fn validate_long_running_template(template: Cursor) {
    pod::spec::validate_template(template);
    validate_restart_policy(template);
}

pub(crate) fn validate_restart_policy(template: Cursor) {
    template.field("spec.restartPolicy").one_of(&["Always"]);
    template.field("spec.activeDeadlineSeconds").forbid_if_set("is not supported for pods that are kept running");
}

/// Validates the counts in a status. None may be negative, and the first of each pair in `bounded` may not exceed the
/// second.
pub(crate) fn validate_counts(status: Cursor, bounded: &[(&'static str, &str)]) {
    for (field, _) in status.value.map("").filter(|(_, value)| value.is_number()) {
        status.field(field).non_negative();
    }
    for (field, bound) in bounded {
        if status.value.int(field) > status.value.int(bound) {
            status.field(field).invalid(&format!("cannot be greater than status.{bound}"));
        }
    }
}

pub(crate) fn validate_collision_count(object: Cursor, old: &Value) {
    let count = object.field("status.collisionCount");
    count.invalid_if(count.value.as_i64() < old.at("status.collisionCount").as_i64(), "cannot be decremented");
}

/// Returns whether this is a create or an update that changed the generation. Other updates do not repeat warnings.
pub(crate) fn has_new_spec(object: Cursor, write: Write) -> bool {
    write.old.is_none_or(|old| object.value.differs("metadata.generation", old))
}

pub(crate) fn warn(object: Cursor, write: Write) {
    if write.old.is_none() {
        pod::warnings::warn_about_name(object);
    }
    if has_new_spec(object, write) {
        pod::warnings::warn_about_template(object.field("spec.template"));
    }
}

/// Returns whether a count or a percentage is zero. A string that is not a percentage counts as zero.
pub(crate) fn is_zero(amount: Cursor) -> bool {
    amount.percent().unwrap_or(amount.int()) == 0
}

/// Runs `check` once on a create and twice on an update, for the kinds whose errors Kubernetes reports twice.
pub(crate) fn validate_twice_on_update(spec: Cursor, write: Write, check: fn(Cursor)) {
    check(spec);
    if write.old.is_some() {
        check(spec);
    }
}
