//! The kind DaemonSet.

use coracle_json::Value;
use coracle_schema::TypeError;

use super::workload::{self, CONTAINERS, IMAGES, SELECTOR, is_zero};
use crate::column::{self, AGE, NAME, count, text};
use crate::groups::core::pod;
use crate::row::{Row, STATUS};
use crate::validation::Cursor;
use crate::validation::labels::validate_selector;
use crate::{ValueExt, Write};

/// The annotation that counts changes to the pod template. It replaces the field `templateGeneration` of an older API
/// version.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub(super) const ROW: Row = Row {
    name: "DaemonSet",
    plural: "daemonsets",
    short_names: &["ds"],
    subresources: &[STATUS],
    check_types,
    defaults: &[
        ("DaemonSet", |set| set["metadata"]["annotations"][TEMPLATE_GENERATION].set_default("", "0")),
        ("DaemonSetSpec", set_defaults),
    ],
    prepare,
    validate,
    validate_subresource: |set, old, _| {
        workload::validate_counts(set.field("status"), &[]);
        workload::validate_collision_count(set, old);
    },
    warn: |set, write| {
        if write.old.is_none_or(|old| set.value.differs("spec.template", old)) {
            pod::warnings::warn_about_template(set.field("spec.template"));
        }
    },
    columns: &[
        NAME,
        count("Desired", "Nodes that should run its pod.", "status.desiredNumberScheduled"),
        count("Current", "Those of them that do.", "status.currentNumberScheduled"),
        count("Ready", "Nodes where its pod is ready.", "status.numberReady"),
        count("Up-to-date", "Nodes that run the current template.", "status.updatedNumberScheduled"),
        count("Available", "Nodes where its pod has been ready for long enough.", "status.numberAvailable"),
        text("Node Selector", "Which nodes it is for.", |set| {
            column::labels(set.at("spec.template.spec.nodeSelector"))
        }),
        AGE,
        CONTAINERS,
        IMAGES,
        SELECTOR,
    ],
    ..workload::ROW
};

fn check_types(set: &Value) -> Result<(), TypeError> {
    match set.at("metadata.annotations")[TEMPLATE_GENERATION].as_str() {
        Some(count) if count.parse::<i64>().is_err() => Err(TypeError {
            path: format!("metadata.annotations[{TEMPLATE_GENERATION}]"),
            problem: format!("expected a whole number, found {count:?}"),
        }),
        _ => Ok(()),
    }
}

fn set_defaults(spec: &mut Value) {
    spec.set_default("revisionHistoryLimit", 10);
    spec.set_default("updateStrategy.type", "RollingUpdate");
    if spec.text("updateStrategy.type") == "RollingUpdate" {
        spec.set_default("updateStrategy.rollingUpdate.maxUnavailable", 1);
        spec.set_default("updateStrategy.rollingUpdate.maxSurge", 0);
    }
}

fn prepare(set: &mut Value, write: Write) {
    let counted =
        |set: &Value| set.at("metadata.annotations")[TEMPLATE_GENERATION].text("").parse::<i64>().unwrap_or(0);
    let count = match write.old {
        None => counted(set).max(1),
        Some(old) => counted(old).saturating_add(set.differs("spec.template", old).into()),
    };
    set["metadata"]["annotations"][TEMPLATE_GENERATION] = count.to_string().into();
}

fn validate(set: Cursor, write: Write) {
    validate_spec(set.field("spec"));
    if let Some(old) = write.old {
        set.check_immutable(old, &["spec.selector"]);
    }
}

fn validate_spec(spec: Cursor) {
    spec.if_set("selector", |selector_field| {
        validate_selector(selector_field);
        selector_field.invalid_if(selector_field.is_empty(), "empty selector is invalid");
    });
    workload::validate_selector_matches_template(spec);
    workload::validate_long_running_template(spec.field("template"));
    spec.field("minReadySeconds").non_negative();
    spec.field("revisionHistoryLimit").non_negative();
    let strategy = spec.field("updateStrategy");
    strategy.field_as("type", "").one_of(&["RollingUpdate", "OnDelete"]);
    if strategy.value.text("type") == "RollingUpdate" {
        let unavailable = strategy.field("rollingUpdate.maxUnavailable");
        let surge = strategy.field("rollingUpdate.maxSurge");
        for amount in [unavailable, surge] {
            amount.count_or_percent();
            amount.at_most_100_percent();
        }
        surge.invalid_if(!is_zero(unavailable) && !is_zero(surge), "may not be set when maxUnavailable is non-zero");
        unavailable.missing_if(is_zero(unavailable) && is_zero(surge), "cannot be 0 when maxSurge is 0");
    }
}
