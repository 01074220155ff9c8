//! The taints of devices, their tolerations, and the kind DeviceTaintRule.

use coracle_api::{Gate, Time, Version};
use coracle_json::{Value, json};

use super::device;
use crate::column::{AGE, NAME, age_of, field, timed};
use crate::groups::core::volume::validate_driver_name;
use crate::row::{MetadataChecks, Row, SPEC_AND_ALL_METADATA, SPEC_AND_METADATA, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::validate_conditions;
use crate::validation::syntax::{dns_label, label_value, qualified_name};
use crate::{ValueExt, Write};

pub(super) const RULE: Row = Row {
    name: "DeviceTaintRule",
    plural: "devicetaintrules",
    gates: &[Gate::DRADeviceTaintRules],
    deprecated_in: Some(39),
    subresources: &[STATUS],
    kept_on_status_update: SPEC_AND_METADATA,
    status_reset_fields: Some(SPEC_AND_ALL_METADATA),
    returns_deleted: true,
    generation: &["spec"],
    prepare: prepare_rule,
    metadata_checks: MetadataChecks::UPDATE,
    validate: validate_rule,
    validate_subresource: |rule, _, _| {
        validate_conditions(rule.field("status.conditions"));
        rule.field("status.conditions").max_items(8);
    },
    columns: &[
        NAME,
        field("Key", "The taint's key.", "spec.taint.key"),
        field("Value", "Its value.", "spec.taint.value"),
        field("Effect", "Its effect.", "spec.taint.effect"),
        timed("TimeAdded", "How long it has had that effect.", |rule, now| age_of(rule, "spec.taint.timeAdded", now)),
        AGE,
    ],
    ..Row::CLUSTER
};

pub(super) fn set_time_added(taint: &mut Value, now: Time) {
    taint.set_default("timeAdded", json!(now));
}

/// A toleration's seconds count from `timeAdded`, so a new effect resets that time, unless the client has changed it.
fn prepare_rule(rule: &mut Value, write: Write) {
    let Some(taint) = rule.at_mut("spec.taint") else { return };
    let old = write.old.map(|old| old.at("spec.taint"));
    if old.is_some_and(|old| taint.differs("effect", old) && !taint.differs("timeAdded", old)) {
        taint.remove_field("timeAdded");
    }
    set_time_added(taint, write.now);
}

fn validate_rule(rule: Cursor, _: Write) {
    rule.if_set("spec.deviceSelector.driver", validate_driver_name);
    rule.if_set("spec.deviceSelector.pool", device::validate_pool_name);
    rule.if_set("spec.deviceSelector.device", |name| name.check_syntax(dns_label));
    validate(rule.field("spec.taint"));
}

fn effects(place: Cursor) -> &'static [&'static str] {
    let has_none = place.profile().is_at_least(Version::V1_35);
    if has_none { &["NoExecute", "NoSchedule", "None"] } else { &["NoExecute", "NoSchedule"] }
}

pub(super) fn validate(taint: Cursor) {
    taint.field("key").check_syntax(qualified_name);
    taint.field("value").check_syntax(label_value);
    taint.field("effect").require_one_of(effects(taint));
}

pub(super) fn validate_toleration(toleration: Cursor) {
    let operator = toleration.field("operator");
    let value = toleration.field("value");
    toleration.field("key").check_syntax_if_set(qualified_name);
    match operator.text() {
        "Exists" => value.invalid_if(value.is_set(), "must be empty for operator `Exists`"),
        "Equal" => value.check_syntax(label_value),
        _ => operator.unsupported(&["Equal", "Exists"]),
    }
    toleration.field("effect").one_of_if_set(effects(toleration));
}
